"""Comparing models, by cross-validation or by their evidence, and comparing methods."""
