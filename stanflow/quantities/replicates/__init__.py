"""New outcomes and their expected values, from draws of the parameters."""
