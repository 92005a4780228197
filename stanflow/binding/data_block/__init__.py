"""What a program's data block declares: sizes, bounds and defaults."""
