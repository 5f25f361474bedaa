"""Marginal likelihoods, with every parameter integrated out."""
