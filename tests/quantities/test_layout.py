"""What each term is a density of: which rows, on what scale, and with what weight."""

import derived
import numpy as np
import pytest

import stanflow as sf
from stanflow.comparison.comparable import require_comparable
from stanflow.quantities.prior.draw import draw_prior
from stanflow.quantities.terms import layout

Y, W = np.array([0.4, 1.7, 3.1]), np.array([0.5, 0, 2])
STORED = """
vector[N] each;
for (n in 1:N)
  each[n] = normal_lpdf(y[n] | a, s);
"""


def problem(statement, parameters="", **options):
    code = f"""
    data {{
      int N;
      vector[N] y;
      vector[N] w;
      array[N] int k;
      real U;
    }}
    parameters {{
      real a;
      real<lower=0> s;
      {parameters}
    }}
    model {{
      a ~ normal(0, 1);
      s ~ exponential(1);
      {statement}
    }}
    """
    return derived.problem(code, {"y": Y, "w": W, "k": [2, -1, 5], "U": 4}, **options)


@pytest.mark.parametrize(
    "statement",
    [
        "if (k[n] != -1) k[n] ~ poisson(s);",
        """
        {
          if (k[n] < 0)
            continue;
          k[n] ~ poisson(s);
        }
        """,
    ],
)
def test_a_value_coded_as_missing_is_no_observation(statement):
    looped = problem(f"for (n in 1:N) {statement}")
    assert layout(looped)["k"].modelled.tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("statement", "weight"),
    [
        (
            f"""
            {STORED}
            for (n in 1:N)
              target += w[n] * each[n];
            """,
            W,
        ),
        (
            f"""
            {STORED}
            target += each .* w;
            """,
            W,
        ),
        ("for (n in 1:N) target += normal_lpdf(y[n] | a, s) / 2;", 0.5),
        (
            f"""
            {STORED}
            for (n in 1:N)
              target += w[n] * each[n] / 2;
            """,
            np.nan,
        ),
    ],
)
def test_weights_are_noticed_however_they_are_applied(statement, weight):
    weighted = problem(statement)
    assert weighted.outcomes[0].weighted
    np.testing.assert_array_equal(layout(weighted)["y"].weight, weight)


def test_a_mixing_proportion_is_no_weight():
    terms = "0.3 * exp(normal_lpdf(y[n] | a, s)) + 0.7 * exp(normal_lpdf(y[n] | 0, s))"
    assert not problem(f"for (n in 1:N) target += log({terms});").outcomes[0].weighted


@pytest.mark.parametrize(
    ("first", "second", "jacobian"),
    [
        ("normal_lpdf(log(y[n]) | a, s)", "normal_lpdf(log(y[n]) | 0, s)", -np.log(Y)),
        ("normal_lpdf(log(y[n]) | a, s) - log(y[n])", "gamma_lpdf(y[n] | 2, s)", 0),
        (
            "normal_lpdf(log(y[n]) | a, s) - log(y[n])",
            "std_normal_lpdf(log(y[n])) - log(y[n])",
            np.nan,
        ),
    ],
)
def test_the_jacobian_of_a_mixture_is_neither_lost_nor_doubled(first, second, jacobian):
    for body in (
        f"target += log_mix(0.5, {first}, {second});",
        f"""
        vector[2] c;
        c[1] = {first};
        c[2] = {second};
        target += log_sum_exp(c + log(0.5));
        """,
    ):
        found = layout(
            problem(f"""
            for (n in 1:N) {{
              {body}
            }}
            """)
        )["y"].log_jacobian
        np.testing.assert_allclose(found, jacobian)


@pytest.mark.parametrize(
    "statement", ["for (n in 1:N) (k[n] > 2) ~ bernoulli_logit(a);", "sum(k) ~ poisson(s);"]
)
def test_a_test_or_total_of_counts_is_not_compared_with_the_counts(statement):
    models = {"whole": problem("k ~ poisson(s);"), "coarse": problem(statement)}
    with pytest.raises(sf.NotDerivableError, match="function of `k`"):
        require_comparable(models)


@pytest.mark.slow
def test_categories_are_not_guessed_to_start_at_zero():
    statement = "for (n in 1:N) target += log_inv_logit(k[n] == 1 ? a : -a);"
    coded = problem(statement, outcomes=["k"])
    assert "not to 1" in coded.derivation.replicates.reason
    drawn = derived.replicates(
        derived.problem(coded.source.text, coded.data | {"k": [1, 2, 1]}), {"a": 0, "s": 1}
    )
    derived.assert_mean(drawn["k"], 1.5)


def test_censored_values_as_parameters_are_not_prior():
    statement = """
    y ~ normal(a, s);
    rest ~ normal(a, s);
    """
    censored = problem(statement, "vector<lower=U>[2] rest;")
    assert censored.outcomes[0].censored
    with pytest.raises(sf.NotDerivableError, match=r"'rest' .* censored data"):
        draw_prior(censored, 100, seed=1)
    missing = problem(statement, "vector[2] rest;")
    derived.assert_mean(draw_prior(missing, 1000, seed=1).values["a"], 0)


def test_a_summary_of_modelled_data_only_scales_a_prior():
    assert (
        len(
            problem("""
            y ~ normal(a, s);
            a / sd(y) ~ normal(0, 1);
            """).derivation.priors
        )
        == 3
    )


def test_a_given_statistic_over_a_parameter_is_not_taken_for_a_prior():
    statement = """
    y ~ normal(a, s);
    U / s^2 ~ chi_square(2);
    """
    assert "divides U by a parameter" in problem(statement).derivation.totals.reason
    assert len(problem(statement, outcomes=["y"]).derivation.priors) == 3


def survival(statement, times=(0.4, 1.7, 3.1, 0.9, 2.2), events=(1, 0, 1, 1, 0), **options):
    code = f"""
    data {{
      int N;
      vector[N] t;
      array[N] int d;
    }}
    parameters {{
      real<lower=0> s;
    }}
    model {{
      s ~ exponential(1);
      {statement}
    }}
    """
    return derived.problem(code, {"t": times, "d": events}, **options)


@pytest.mark.parametrize("hazard", ["target += d[n] * log(s);", "if (d[n]) target += log(s);"])
def test_hazard_form_is_compared_as_the_density_and_tail_that_it_stands_for(hazard):
    statement = f"""
    for (n in 1:N) {{
      target += exponential_lccdf(t[n] | s);
      {hazard}
    }}
    """
    first = survival(statement)
    assert layout(first)["t"].mass.tolist() == [False, True, False, False, True]
    plain = """
    for (n in 1:N)
      if (d[n])
        t[n] ~ exponential(s);
      else
        target += exponential_lccdf(t[n] | s);
    """
    assert require_comparable({"a": first, "b": survival(plain)})["b"].total == 0
    rescaled = survival(statement, times=7 * first.data["t"])
    assert require_comparable({"a": first, "b": rescaled})["b"].total == pytest.approx(
        3 * np.log(7)
    )
    for other in (
        survival(statement, events=(1, 1, 1, 1, 0)),
        survival("target += exponential_lccdf(t | s);"),
    ):
        with pytest.raises(sf.NotDerivableError, match="censor the same values"):
            require_comparable({"a": first, "b": other})


def test_hazard_form_without_a_flag_is_compared_only_on_the_same_times_and_events():
    statement = "for (n in 1:N) target += exponential_lccdf(t[n] | s) + (d[n] > 0) * log(s);"
    first = survival(statement, events=(1, 0, 2, 1, 0))
    assert require_comparable({"a": first, "b": first})["b"].total == 0
    for other in (
        survival(statement, times=7 * first.data["t"], events=(1, 0, 2, 1, 0)),
        survival(statement, events=(1, 1, 2, 1, 0)),
    ):
        with pytest.raises(sf.NotDerivableError, match="hazard"):
            require_comparable({"a": first, "b": other})


@pytest.mark.parametrize(
    "hazard", ["target += sum(d) * log(s);", "for (n in 1:N) if (d[n]) target += log(s);"]
)
def test_a_hazard_apart_from_its_tail_is_not_taken_for_a_prior(hazard):
    apart = survival(
        f"""
        target += exponential_lccdf(t | s);
        {hazard}
        """,
        outcomes=["t"],
    )
    true = apart.data["d"] * np.log(2) - 2 * apart.data["t"]
    np.testing.assert_allclose(derived.log_lik(apart, {"s": 2.0})["t"], true)


def test_arviz_gets_the_rows_that_loo_scores():
    statement = "for (n in 1:N) target += w[n] * normal_lpdf(y[n] | a, s);"
    code = problem(statement).source.text
    data = {"y": Y, "w": W, "k": [2, -1, 5], "U": 4}
    tree = sf.Model.from_code(code, data, engine="stanli").fit(draws=100, chains=2).to_arviz()
    assert tree["log_likelihood"]["y"].y_observation.values.tolist() == [1, 3]
    np.testing.assert_array_equal(tree["observed_data"]["y"], Y[W != 0])
