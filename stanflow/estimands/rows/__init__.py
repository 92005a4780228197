"""The rows that a question is about: their columns, their weights and the values to set."""
