"""Tests that a derived result meets a known identity on the fit, before the result is used."""
