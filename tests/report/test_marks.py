"""The marks that figures share."""

import numpy as np
import pytest

from stanflow.report.figures.drawing.marks import density, squeeze


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("spread", "scale"), [(0.1, 1), (0.1, 1e200), (100, 1)])
def test_a_density_of_huge_or_nearly_tied_values_has_the_area_of_its_bulk(spread, scale):
    values = scale * np.exp(np.random.default_rng(1).normal(0, spread, 1000))
    x, height = density(values)
    assert 0.85 < height.sum() * (x[1] - x[0]) < 1.05


def test_a_logarithmic_axis_through_zero_leaves_one_hump_as_one():
    values = 5 * np.random.default_rng(1).standard_cauchy(20_000)
    scale, _ = squeeze(values, 8.75)
    heights, _ = np.histogram(scale(values), np.linspace(-4.5, 4.5, 10))
    assert list(np.sign(np.diff(heights))) == [1] * 4 + [-1] * 4
