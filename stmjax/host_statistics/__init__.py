"""Statistics that need SciPy or shapes that depend on the data, and so cannot be kernels."""
