"""Each point of a batch gets its own log density, however CmdStan reads the batch.

Run this with CMDSTAN set to try another version.
"""

import numpy as np
import pytest

from stanflow import engines
from stanflow.engines.cmdstan import compiled
from stanflow.engines.columns import to_json
from stanflow.engines.toolchain import installation
from stanflow.errors import EngineError

# The tuple is beyond stanli, so CmdStan evaluates this.
CODE = """
parameters {
  vector[2] a;
  real<lower=0> s;
}
model {
  tuple(real, real) t = (a[1], a[2]);
  if (t.1 > 50) {
    reject("too far");
  }
  target += -square(t.1 - 1) - 3 * square(t.2) - s;
}
"""


@pytest.fixture
def misread(monkeypatch):
    """Make CmdStan see `change(batch)` in place of each batch."""

    def install(change):
        def written(values):
            return to_json({"params_r": change(values["params_r"])})

        monkeypatch.setattr(compiled, "to_json", written)

    compiled._order.cache_clear()
    yield install
    compiled._order.cache_clear()


def assert_right_densities():
    model, rng = engines.Evaluator(CODE, {}), np.random.default_rng(1)
    for count in (1, 2, 3, 7, 1002):
        points = rng.normal(size=(count, 3))
        points[4:5, 0] = 60
        first, second, log_s = points.T
        exact = -((first - 1) ** 2) - 3 * second**2 - np.exp(log_s) + log_s
        exact[4:5] = -np.inf
        np.testing.assert_allclose(model.log_densities(points), exact, rtol=1e-12)


@pytest.mark.slow
def test_the_installed_cmdstan_gives_each_point_its_density():
    assert_right_densities()


def test_so_does_one_that_fills_a_batch_the_other_way(misread):
    by_columns = compiled._order(installation.require()) == "F"
    compiled._order.cache_clear()
    read, filled = "FC" if by_columns else "CF"
    misread(lambda batch: batch.ravel(read).reshape(batch.shape, order=filled))
    assert_right_densities()


def test_one_that_reads_a_batch_in_an_unknown_way_is_refused(misread):
    misread(lambda batch: batch[::-1])
    with pytest.raises(EngineError, match="wrong log densities"):
        engines.Evaluator(CODE, {}).log_densities(np.eye(3))
