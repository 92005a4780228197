"""The answers to a question: averages, effects, contrasts and tables of estimates."""
