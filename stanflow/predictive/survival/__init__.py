"""Posterior predictive checks of censored data."""
