"""Indexes: what the program makes of them, how they are numbered, and what follows them."""
