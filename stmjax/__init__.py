"""Supervised topic models and inverse regression on JAX."""
