"""Derived programs that draw outcomes or give their means."""
