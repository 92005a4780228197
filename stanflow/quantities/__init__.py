"""Running the derived programs and certifying them: log-likelihood, replicates, predictions."""
