"""Whether the computation can be trusted, and the summary of its draws."""
