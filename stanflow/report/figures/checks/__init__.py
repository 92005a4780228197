"""The figures that illustrate the checks of a report."""
