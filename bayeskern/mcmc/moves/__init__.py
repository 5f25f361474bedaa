"""The collapsed sampler's single moves."""
