"""The terms of each observation, grouped into a site with its law."""
