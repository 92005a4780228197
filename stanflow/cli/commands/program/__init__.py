"""The commands that take a program and its data."""
