"""One file for each identity that a derived result must meet on the fit."""
