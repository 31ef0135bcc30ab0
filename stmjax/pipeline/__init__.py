"""Host orchestration of the kernels."""
