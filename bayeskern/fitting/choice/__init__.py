"""The kernel, the likelihood and the noise, by the scores of rows left out."""
