"""Finding the hierarchical effects of a program, and writing it with other coordinates for them."""
