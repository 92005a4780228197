"""Identities that a derived result must meet, on the user's own program, before it is used."""
