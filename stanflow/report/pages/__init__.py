"""Self-contained HTML pages: the blocks that they are made of, and the templates for those."""
