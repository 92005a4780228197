"""Runs the model to learn whether each distribution is normalised, and each loose term's role."""
