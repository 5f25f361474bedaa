"""Checks of type-II ML and of the samplers, and method studies."""
