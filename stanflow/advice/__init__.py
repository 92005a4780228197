"""From a fault that a check has found to the edit of the program that mends it."""
