"""Methods that fit a normal distribution to the posterior."""
