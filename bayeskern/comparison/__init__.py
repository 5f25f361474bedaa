"""Comparing models by their predictions and their marginal likelihoods."""
