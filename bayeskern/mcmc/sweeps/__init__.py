"""The collapsed sampler's compiled passes over all the bases."""
