"""A program rewritten, with the same log density, into few and plain forms."""
