"""Draws from the prior, and the identities that they must meet."""
