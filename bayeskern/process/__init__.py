"""The reference Gaussian process: one density, one learner, and its predictions of rows left out."""
