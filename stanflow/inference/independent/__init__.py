"""Methods that make independent draws: a grid, rejection, importance sampling and ABC."""
