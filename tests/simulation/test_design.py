"""A model with no outcome column: what it gives, and that no placeholder reaches a result."""

import numpy as np
import pytest
from simulation.designs import DESIGN, REALS, design

import stanflow as sf

LINE = (REALS, "real b;", "b ~ normal(0, 1); y ~ normal(b * x, 1);")


def test_prior_draws_are_those_of_a_table_with_outcomes_less_what_reads_them():
    options = {"transformed": "vector[N] mu = b * x; vector[N] residual = y - mu;"}
    without = design(*LINE, **options).prior_predictive(draws=50)
    full = design(*LINE, DESIGN.assign(y=7.0), **options).prior_predictive(draws=50)
    assert set(without.children) == {"prior", "prior_predictive"}
    assert list(without["prior"].data_vars) == ["b", "mu"]
    assert without["prior_predictive"]["y"].equals(full["prior_predictive"]["y"])


def test_what_needs_the_outcome_names_it_and_suggests_a_column():
    model = design(
        LINE[0].replace("y", "rides"), "real b;", "rides ~ normal(b * x, 1);", DESIGN.assign(ride=1)
    )
    assert "rides" not in model.data
    assert "Did you mean 'ride'?" in str(model.explain())
    for call in (model.fit, lambda: model.adopt("."), lambda: sf.compare_methods(model, ["grid"])):
        with pytest.raises(sf.DataError, match="did you mean rides=ride"):
            call()


def test_a_named_column_may_be_still_to_come_unless_it_looks_like_a_slip():
    with pytest.raises(sf.DataError, match="has no column 'weight'"):
        design(*LINE, bind={"y": "weight"}).fit()
    with pytest.raises(sf.DataError, match="Did you mean 'weights'"):
        design(*LINE, DESIGN.assign(weights=1), bind={"y": "weight"})


def test_a_prior_report_shows_no_data():
    report = design(*LINE).prior_report(draws=200)
    assert report.verdicts["priors"].verdict == "note"
    assert list(report.tables["Data"]["variable"]) == ["N", "x"]
    assert "real one" not in report.html and "Not drawn" not in report.html
    assert not report.figures["Priors: y mean"].axes[0].lines
    assert np.isnan(report.analysis.prior.outcomes["y"].statistics["mean"].observed)


@pytest.mark.parametrize(
    ("parameter", "model", "setup", "line"),
    [
        ("real m;", "m ~ normal(mean(y), 1); y ~ normal(m, 1);", "", 5),
        ("real m;", "m ~ normal(0, 1); y ~ normal(m, sd(y));", "", 5),
        ("real m;", "m ~ normal(0, 1); y[2:N] ~ normal(m * y[1:N - 1], 1);", "", 5),
        ("real<lower=max(y)> m;", "m ~ normal(0, 5); y ~ uniform(0, m);", "", 3),
        ("real m;", "m ~ normal(0, 1); z ~ normal(m, 1);", "vector[N] z = log(y);", 2),
    ],
)
def test_what_reads_the_outcome_is_refused_by_line(parameter, model, setup, line):
    subject = design(REALS, parameter, model, setup=setup)
    for call in (subject.prior_predictive, subject.prior_report, subject.calibrate):
        with pytest.raises(sf.NotDerivableError, match=rf"(?s):{line}:.*without 'y'.*give y"):
            call()
    assert "cannot simulate without 'y'" in str(subject.explain())


def test_defaults_and_sizes_that_follow_from_the_outcome_are_asked_for():
    formula = {"formula": "weight ~ x"}
    with pytest.raises(sf.DataError, match="y_center=VALUE, y_scale=VALUE"):
        sf.Model("normal_regression", DESIGN, bind=formula, engine="stanli")
    with pytest.raises(sf.DataError, match="N=VALUE"):
        design("int N; vector[N] y;", "real m;", "y ~ normal(m, 1);", None)
    bind = formula | {"y_center": 70, "y_scale": 10}
    model = sf.Model("normal_regression", DESIGN, bind=bind, engine="stanli")
    assert model.data["intercept_scale"] == 25
