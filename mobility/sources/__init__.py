"""Readers for users' files, and the synthetic city."""
