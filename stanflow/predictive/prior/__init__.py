"""The prior predictive check."""
