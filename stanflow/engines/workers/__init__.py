"""Child processes that call a function, and that can be ended at any moment."""
