"""The methods that draw from a posterior. `registry` lists them by name."""
