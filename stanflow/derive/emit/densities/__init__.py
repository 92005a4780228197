"""Derived programs that evaluate log densities, and that say what each term is."""
