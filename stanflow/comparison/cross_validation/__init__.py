"""Leave-one-out and k-fold cross-validation of one fit."""
