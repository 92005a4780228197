"""What no coordinates may mend: improper, unidentified and multimodal hierarchies still fail."""

import numpy as np
import pytest
from inference import hierarchies

import stanflow as sf
from stanflow.inference.nuts import coordinates, necks

PROPER = "tau ~ normal(0, 1);"


def groups(spread, count=12):
    """Groups of four rows, whose means are `spread` residual standard deviations apart."""
    rng, g = np.random.default_rng(5), np.repeat(np.arange(count), 4)
    return {"J": count, "g": g + 1, "y": rng.normal(spread * rng.normal(size=count)[g])}


def edited(name, data, *changes):
    model = hierarchies.model(name)
    code = model.code
    for old, new in changes:
        assert old in code
        code = code.replace(old, new)
    return sf.Model.from_code(code, data or model.problem.data, engine="stanli")


def improper_scale(model, typical=None):
    """By default it is measured from where the program's unconstrained parameters are all 0.5."""
    evaluator = model.problem.evaluator()
    typical = typical or evaluator.constrain(np.full((1, evaluator.size), 0.5))
    standardised = coordinates.AsWritten(model.problem).standardised(typical)
    return necks.endless_scale(standardised, typical)


@pytest.mark.parametrize(
    ("prior", "scale", "spread", "endless"),
    [
        ("target += -log(tau);", "tau", 1, True),
        ("target += -log(tau);", "tau", 30, True),
        ("target += -2 * log(tau);", "tau", 3, True),
        ("target += -log(tau);", "sqrt(tau)", 1e4, True),
        ("target += -log(tau);", "sqrt(tau)", 3, True),
        ("target += -log(tau);", "inv_sqrt(tau)", 3, True),
        ("", "inv_sqrt(tau)", 3, True),
        ("tau ~ gamma(0.001, 0.001);", "tau", 0.8, True),
        ("tau ~ gamma(0.001, 0.001);", "tau", 10, False),
        ("tau ~ gamma(0.001, 0.001);", "inv_sqrt(tau)", 0.3, False),
        ("tau ~ inv_gamma(0.001, 0.001);", "sqrt(tau)", 0.3, False),
        ("tau ~ lognormal(0, 10);", "tau", 3, False),
        ("target += -0.5 * log(tau);", "tau", 0.3, False),
        ("", "tau", 0.3, False),
    ],
)
def test_the_neck_is_endless_if_the_prior_leaves_it_so(prior, scale, spread, endless):
    changes = (PROPER, prior), ("normal(mu, tau)", f"normal(mu, {scale})")
    model = edited("normal_groups", groups(spread), *changes)
    assert improper_scale(model) == ("tau" if endless else None)


@pytest.mark.parametrize(
    "name",
    [
        "non_centred/bernoulli_groups",
        "non_centred/correlated_cholesky",
        "correlated_cholesky",
        "random_walk",
    ],
)
def test_an_endless_neck_is_found_in_any_form_of_hierarchy(name):
    prior = "target += -sum(log(tau));" if "correlated" in name else "target += -log(tau);"
    assert improper_scale(edited(name, None, (PROPER, prior))) == "tau"
    assert improper_scale(edited(name, None)) is None


@pytest.mark.parametrize("spread", [1e2, 1e4, 1e7])
@pytest.mark.parametrize(
    ("prior", "scale", "power", "endless"),
    [
        ("target += -log(tau);", "sqrt(tau)", 2, True),
        ("target += -log(tau);", "inv_sqrt(tau)", -2, True),
        ("tau ~ gamma(1, 5e-5);", "inv_sqrt(tau)", -2, False),
        ("tau ~ inv_gamma(1, 1);", "sqrt(tau)", 2, False),
        ("", "sqrt(tau)", 2, False),
    ],
)
@pytest.mark.parametrize("precise", [True, False])
def test_the_verdict_does_not_depend_on_the_scale_of_the_data(
    prior, scale, power, endless, spread, precise
):
    y, se = spread * groups(1)["y"][:8], 1 if precise else spread / 10
    changes = ("tau ~ cauchy(0, 5);", prior), ("normal(mu, tau)", f"normal(mu, {scale})")
    model = edited("eight_schools", {"y": y, "s": [se] * 8}, *changes)
    typical = {"mu": np.array([spread / 3]), "tau": np.array([spread**power]), "theta": y[None]}
    assert improper_scale(model, typical) == ("tau" if endless else None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "count", "settings"),
    [
        ("normal_groups", 40, {}),
        ("normal_groups", 400, {}),
        ("normal_groups", 40, {"inits": {"tau": 3}}),
        ("normal_groups", 40, {"reparameterize": False}),
        ("non_centred/normal_groups", 40, {"inits": {"tau": 3}}),
    ],
)
def test_an_improper_posterior_is_named_wherever_the_chains_went(name, count, settings):
    model = edited(name, groups(3, count), (PROPER, "target += -log(tau);"))
    diagnosis = model.fit(progress=False, **settings).diagnose()
    assert not diagnosis.ok
    assert "improper" in diagnosis.headline.message


def test_an_improper_posterior_fails_though_precise_data_put_its_neck_far_away():
    changes = ("tau ~ cauchy(0, 5);", "target += -log(tau);"), ("(mu, tau)", "(mu, sqrt(tau))")
    model = edited("eight_schools", {"y": 1e4 * groups(1)["y"][:8], "s": [1] * 8}, *changes)
    assert "improper" in model.fit(progress=False).diagnose().headline.message


SECOND_MEAN = ("real mu;", "real mu;\n  real b;"), ("a[g], s)", "b + a[g], s)")
UNMENDABLE = {
    "1 / tau, weak data": (groups(0.3), (PROPER, "target += -log(tau);")),
    "1 / tau, middling data": (groups(1), (PROPER, "target += -log(tau);")),
    "flat priors, two groups": (groups(1, 2), (PROPER, ""), ("mu ~ normal(0, 2);", "")),
    "1 / s, one row a group": (
        {"J": 12, "g": np.arange(12) + 1, "y": groups(1)["y"][::4]},
        ("s ~ exponential(1);", "target += -log(s);"),
    ),
    "two means with flat priors": (groups(0.3), *SECOND_MEAN, ("mu ~ normal(0, 2);", "")),
    "two means with wide priors": (
        groups(0.3),
        *SECOND_MEAN,
        ("mu ~ normal(0, 2);", "[mu, b] ~ normal(0, 300);"),
    ),
    "mirrored means": (
        groups(0.3) | {"y": groups(0.3)["y"] + 4},
        ("a[g], s)", "square(a[g]), s)"),
    ),
    "two modes of the scale": (
        groups(0.3),
        (
            PROPER,
            "target += log_mix(0.5, lognormal_lpdf(tau | -4, 0.1), lognormal_lpdf(tau | -1, 0.1));",
        ),
    ),
}


@pytest.mark.slow
def test_a_new_start_at_a_scales_mode_does_not_merge_mirrored_modes():
    model = edited("normal_groups", *UNMENDABLE["mirrored means"])
    assert not model.fit(seed=2, progress=False).diagnose().ok


@pytest.mark.validate
@pytest.mark.parametrize("name", UNMENDABLE)
def test_they_fail_at_least_as_often_as_when_sampled_as_written(name):
    model = edited("normal_groups", *UNMENDABLE[name])
    ours, as_written = (
        sum(
            not model.fit(seed=seed, reparameterize=moved, progress=False).diagnose().ok
            for seed in range(1, 6)
        )
        for moved in (True, False)
    )
    print(f"{name}: {ours} of 5 fits fail, and {as_written} as written")
    assert ours >= as_written
