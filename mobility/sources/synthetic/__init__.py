"""A generated city. Nothing in it is real."""
