"""Forecasts: a fitted series, continued."""
