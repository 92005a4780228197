"""Reading a program's data block: its sizes, bounds, indexes and defaults."""
