"""`stanflow run --watch`: a new run for each save, and open pages that follow."""
