"""Kernels on columns that are first mapped to others."""
