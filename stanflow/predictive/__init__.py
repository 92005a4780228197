"""Prior and posterior predictive checks, and sensitivity to the priors."""
