"""Thresholds that several checks share. Those that the report also uses are in `findings`."""

from stanflow.findings import PREDICTIVE_TAIL

SPREAD_BY_PART_TAIL = 2 * PREDICTIVE_TAIL
"""The false-alarm rate of the test for a spread, or a hazard's slope, that differs by part."""
FEW_PARAMETERS = 30
"""With more parameters, predictions follow each row's noise, so rows are not binned by them."""
FEWEST_PSIS_DRAWS = 100
"""The fewest posterior draws that Pareto-smoothed importance sampling is tried on."""
BAND_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
"""The median of the replicates, and the ends of their central 50% and 90% intervals."""
