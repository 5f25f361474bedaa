"""The search over kernels' structures, and what their posterior says of the data."""
