"""Regressions of words on the documents' attributes, and word embeddings."""
