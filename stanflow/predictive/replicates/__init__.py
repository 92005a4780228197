"""Streaming the replicates, and the summaries that the checks keep of them."""
