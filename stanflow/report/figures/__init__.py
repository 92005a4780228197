"""The figures of every page. `gallery` chooses those of a report."""
