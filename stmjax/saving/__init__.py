"""A model's state as JSON and arrays, in this format and in earlier ones."""
