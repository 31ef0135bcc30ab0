"""Simulated corpora and the movie reviews."""
