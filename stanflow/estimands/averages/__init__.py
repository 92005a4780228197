"""Expected values averaged over rows, exactly or with a measured error."""
