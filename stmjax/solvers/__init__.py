"""Pure optimisation that knows nothing of text."""
