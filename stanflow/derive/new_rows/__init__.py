"""Rewrites a model to run on new rows, with summaries of the fitted data held fixed."""
