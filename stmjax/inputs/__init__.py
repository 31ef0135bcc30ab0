"""Users' objects as counts and designs."""
