"""Index variables: how the program uses them, how they are numbered, and group-level data."""
