"""The reference Gaussian process: one density, one learner, and its left-out predictions."""
