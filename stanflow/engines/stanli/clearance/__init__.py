"""Which programs stanli may be given, and the rewrites that avoid its known faults."""
