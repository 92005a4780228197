"""What only values can tell: whether a law adds up to one, and where a loose term belongs."""
