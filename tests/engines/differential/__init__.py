"""Generated programs, run by both engines. What they agree on is what stanli is cleared for."""
