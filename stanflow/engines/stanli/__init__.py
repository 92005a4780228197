"""stanli, the Stan interpreter: what it may be given, and the worker process that holds it."""
