"""Which data are observed, and whether each term is prior or likelihood."""
