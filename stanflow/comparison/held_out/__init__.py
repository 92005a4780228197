"""Scores of rows that a fit has not seen: a test table, or the future of a series."""
