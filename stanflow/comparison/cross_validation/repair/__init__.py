"""Better leave-one-out estimates for observations with a high Pareto k, without refitting."""
