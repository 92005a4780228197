"""Drawing replicates in blocks, and the summaries that the checks keep of them."""
