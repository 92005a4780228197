"""Derived programs that draw from the prior."""
