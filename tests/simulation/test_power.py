"""Power matches the closed form of a normal mean's test, resumes, and hides no failed fit."""

import numpy as np
import pytest
from scipy.stats import norm
from simulation.designs import design
from simulation.test_calibration import Here

import stanflow as sf
from stanflow.errors import EngineError
from stanflow.simulation import power
from stanflow.simulation.journal import Journal

QUICK = {"warmup": 100, "draws": 600, "executor": Here()}


def mean(prior=""):
    return design("int N; vector[N] y;", "real m;", f"{prior} y ~ normal(m, 1);", {"N": 16})


def is_positive(posterior):
    return (posterior["m"] > 0).mean() > 0.95


@pytest.mark.parametrize("simulations", [60, pytest.param(1000, marks=pytest.mark.validate)])
def test_the_rate_bias_and_coverage_of_a_normal_mean(simulations):
    # The posterior is normal(0.8 * mean(y), 1 / sqrt(20)), and mean(y) is normal(0.5, 1 / 4).
    result = mean("m ~ normal(0, 0.5);").power(
        {"m": 0.5}, is_positive, simulations=simulations, **QUICK
    )
    estimate, sd = norm(0.4, 0.2), 20**-0.5
    rate = estimate.sf(norm.ppf(0.95) * sd)
    coverage = estimate.cdf(0.5 + 1.96 * sd) - estimate.cdf(0.5 - 1.96 * sd)
    row, errors = result.table.loc["m"], 4 / np.sqrt(simulations)
    assert result.rate == pytest.approx(rate, abs=errors * np.sqrt(rate * (1 - rate)))
    assert result.mcse == pytest.approx(np.sqrt(result.rate * (1 - result.rate) / simulations))
    assert row.bias == pytest.approx(-0.1, abs=errors * 0.2)
    assert row.coverage == pytest.approx(coverage, abs=errors * np.sqrt(coverage * (1 - coverage)))
    assert row.width == pytest.approx(2 * 1.96 * sd, rel=0.05)


@pytest.mark.slow
def test_an_interrupted_run_resumes_under_another_decision(tmp_path, monkeypatch):
    monkeypatch.setenv("STANFLOW_CACHE", str(tmp_path))
    model, add, options = mean(), Journal.add, QUICK | {"simulations": 4}

    def interrupt(*arguments):
        add(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "add", interrupt)
        model.power({"m": 3}, lambda _: False, **options)
    resumed = model.power({"m": 3}, is_positive, **options)
    assert resumed.rate == 1 and "(1 before an interruption)" in repr(resumed)
    on_all_cores = model.power({"m": 3}, lambda p: p.m.mean() > 0, **options | {"executor": None})
    assert resumed.table.equals(on_all_cores.table)


def test_fits_that_raise_or_fail_a_check_are_counted_and_warned_of(monkeypatch):
    fit, mixed, calls = power.fit_longer, power._has_mixed, []

    def first_raises(*arguments):
        calls.append(arguments)
        if len(calls) == 1:
            raise EngineError("no start was found")
        return fit(*arguments)

    monkeypatch.setattr(power, "fit_longer", first_raises)
    monkeypatch.setattr(power, "_has_mixed", lambda draws: len(calls) != 2 and mixed(draws))
    with pytest.warns(UserWarning, match=r"(?s)from 50% to 100%.*R-hat or ESS in 1.*no start"):
        result = mean().power({"m": 3}, is_positive, simulations=4, **QUICK)
    assert (result.rate, result.failed, result.bounds, result.ok) == (1, 2, (0.5, 1), False)
    assert list(result.simulations.fault) == ["could not run", "R-hat or ESS", "", ""]
    assert "no start was found" in repr(result).replace("\n", " ")


def test_divergences_are_a_failed_check():
    with pytest.warns(UserWarning, match="divergences in 2"):
        cliff = mean("if (m > 0) target += -1e4 * m;")
        cliff.power({"m": 0}, is_positive, simulations=2, **QUICK)


def test_a_fit_that_could_not_be_checked_has_not_passed():
    options = {"method": "abc", "draws": 20, "simulations": 3, "executor": Here()}
    with pytest.warns(UserWarning, match="approximation in 3"):
        result = mean("m ~ std_normal();").power({"m": 0.5}, is_positive, **options)
    assert (result.ok, result.failed) == (False, 3)


def test_a_decision_must_be_one_truth_value():
    for decide in (lambda p: p.m > 0, lambda p: (p.m > 0).mean(), 0.95):
        with pytest.raises(sf.StanflowError, match="decide must"):
            mean().power({"m": 0}, decide, simulations=1, **QUICK)
