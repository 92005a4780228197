"""Simulating data at chosen values, and fitting them: calibration and power."""
