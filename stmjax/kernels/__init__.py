"""Pure statistical kernels."""
