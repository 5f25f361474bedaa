"""What is chosen before the final fit: the kernel, the sparsity and the calibration."""
