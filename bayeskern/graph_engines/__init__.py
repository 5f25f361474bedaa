"""Type-II ML and the collapsed sampler on a user's PyMC model."""
