"""Findings as terminal text, figures and HTML. Nothing here computes a statistic."""
