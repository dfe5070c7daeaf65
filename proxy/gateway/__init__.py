"""A call's life, from its key to its settlement."""
