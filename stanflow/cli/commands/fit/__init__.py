"""The commands that take saved fits."""
