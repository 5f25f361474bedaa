"""The kernels that have a formula of their own."""
