"""Fitting simulated data: simulation-based calibration."""
