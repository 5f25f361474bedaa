"""The collapsed sampler and NUTS, with annealing and bridging for marginal likelihoods."""
