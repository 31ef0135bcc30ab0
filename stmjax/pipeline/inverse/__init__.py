"""From counts and attributes to every word's loadings, a block of words at a time."""

from stmjax.pipeline.inverse.fit import fit_inverse
from stmjax.pipeline.inverse.inference import WordTests, assess_words
from stmjax.pipeline.inverse.selection import Settings, WordFits, WordPaths

__all__ = ["Settings", "WordFits", "WordPaths", "WordTests", "assess_words", "fit_inverse"]
