"""Predictions at new rows and for new groups."""
