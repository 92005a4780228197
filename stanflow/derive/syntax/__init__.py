"""Tools that every pass shares: building nodes, types and scopes, and the flow of values."""
