"""Order and distance survive binding, in the fit and in its predictions."""

import numpy as np
import pandas as pd
import pytest
from binding.rows import new_rows
from scipy import stats

import stanflow as sf
from stanflow.binding import bind
from stanflow.language import parse

DATA = """
data {
  int N;
  int T;
  array[N] int<lower=1, upper=T> t;
  vector[N] y;
}
"""
WALK = f"""
{DATA}
parameters {{
  vector[T] level;
}}
model {{
  level[1] ~ normal(0, 5);
  for (s in 2:T) {{
    level[s] ~ normal(level[s - 1], 0.5);
  }}
  y ~ normal(level[t], 0.5);
}}
"""
STEPS = f"""
{DATA}
parameters {{
  vector[T] z;
}}
model {{
  z ~ std_normal();
  y ~ normal(cumulative_sum(z)[t], 0.5);
}}
"""
TREND = f"""
{DATA}
parameters {{
  real b;
  vector[T] u;
}}
model {{
  b ~ normal(0, 1);
  u ~ normal(0, 0.3);
  for (n in 1:N) {{
    y[n] ~ normal(b * t[n] + u[t[n]], 0.5);
  }}
}}
"""
ORDINAL = """
data {
  int N;
  int K;
  array[N] int<lower=1, upper=K> y;
}
parameters {
  ordered[K - 1] c;
}
model {
  y ~ ordered_logistic(zeros_vector(N), c);
}
"""
Y = [0.1, -0.2, 0, 3.1, 2.9]
TIMES = np.array([1, 2, 3, 9, 10])
MONTHS = ["Jan", "Feb", "Mar", "Apr", "May"]


def bound(code, t, **given):
    return bind(parse(code), pd.DataFrame({"t": t, "y": 0.0}), given)


def test_gaps_in_a_time_index_count_in_the_evidence():
    model = sf.Model.from_code(WALK, pd.DataFrame({"t": TIMES, "y": Y}), engine="stanli")
    covariance = 25 + 0.25 * (np.minimum.outer(TIMES, TIMES) - 1 + np.eye(5))
    exact = stats.multivariate_normal(cov=covariance).logpdf(Y)
    evidence = model.fit().evidence()
    assert exact == pytest.approx(-8.70, abs=0.005)
    assert evidence.log_value == pytest.approx(exact, abs=4 * evidence.mcse)
    assert "5 steps have no row" in str(model.explain())


@pytest.mark.parametrize(
    ("scale", "fourth"),
    [
        (np.arange(1, 11), "4"),
        (np.arange(10), "3"),
        (np.arange(-4, 6), "-1"),
        (np.arange(1998, 2008), "2001"),
        (pd.Categorical(np.arange(1998, 2008)), "2001"),
        (np.array([f"week {k}" for k in range(1, 11)]), "week 4"),
        (pd.date_range("2019-12-29", periods=10), "2020-01-01"),
        (pd.date_range("2020-02-26", periods=10).strftime("%Y-%m-%d"), "2020-02-29"),
        (pd.date_range("2020-01-29", periods=10).strftime("%d/%m/%Y"), "2020-02-01"),
        (pd.date_range("2020-01-06", periods=10, freq="7D"), "2020-01-27"),
        (pd.date_range("2019-11-01", periods=10, freq="MS"), "2020-02-01"),
        (pd.date_range("2019-11-01", periods=10, freq="ME"), "2020-02-29"),
        (pd.date_range("2019-01-01", periods=10, freq="QS"), "2019-10-01"),
        (pd.date_range("2019-01-01", periods=10, freq="YS"), "2022-01-01"),
        (pd.date_range("2020-01-01 23:30", periods=10, freq="15min"), "2020-01-02 00:15:00"),
        (pd.period_range("2019-11", periods=10, freq="M"), "2020-02"),
        (pd.period_range("2019-11", periods=10, freq="Q"), "2020Q3"),
        (pd.Categorical(list("jihgfedcba"), categories=list("jihgfedcba"), ordered=True), "g"),
    ],
)
def test_a_scale_keeps_its_order_and_gaps_however_the_rows_lie(scale, fourth):
    times = np.array([9, 1, 10, 3, 2, 9])
    binding = bound(WALK, scale[times - 1])
    assert binding.data["t"].tolist() == times.tolist() and binding.data["T"] == 10
    assert str(binding.coordinates("T", 10)[3]) == fourth


def test_small_numbers_are_the_programs_own_positions():
    assert bound(WALK, [3, 4, 7]).data["t"].tolist() == [3, 4, 7]
    assert bound(TREND, [3, 4, 7]).data["t"].tolist() == [3, 4, 7]


@pytest.mark.parametrize(
    ("code", "t", "reason"),
    [
        (WALK, MONTHS, "line 16 may rely on its order, but its labels"),
        (WALK, pd.Categorical(MONTHS), "do not say their order"),
        (WALK, ["01/02/2020", "02/02/2020"], "do not say their order"),
        (WALK, ["2009-10", "2010-11"], "do not say their order"),
        (WALK, [0.5, 1.0, 2.5], "do not say their order"),
        (WALK, [101, 102, 205], "205 steps for 3 values"),
        (WALK, [202011, 202012, 202101], "91 steps for 3 values"),
        (WALK, pd.Categorical([2001, 2002, 2009], ordered=True), "plain numbers or dates"),
        (TREND, [2001, 2002, 2003], "line 18 uses it as a number"),
        (TREND, [0, 1, 2], "uses it as a number"),
        (TREND, pd.Categorical([10, 20, 30], ordered=True), "uses it as a number"),
        (TREND, MONTHS, "uses it as a number"),
    ],
)
def test_what_does_not_say_its_order_or_value_is_refused(code, t, reason):
    with pytest.raises(sf.DataError, match=reason):
        bound(code, t)


def test_a_named_group_must_be_a_position_or_a_value_but_not_either():
    code = f"""
    {DATA}
    parameters {{
      vector[T] a;
    }}
    model {{
      y ~ normal(a[t] - a[3], 1);
    }}
    """
    assert bound(code, [101, 205, 309]).data["t"].tolist() == [1, 2, 3]
    assert bound(code, [1, 3, 7], T=7).data["t"].tolist() == [1, 3, 7]
    with pytest.raises(sf.DataError, match="the value 3 is at position 2"):
        bound(code, [1, 3, 7])


def test_a_time_given_as_data_is_not_left_behind_when_years_are_counted():
    code = WALK.replace("vector[N] y;", "vector[N] y; int t0;")
    code = code.replace("level[s - 1]", "level[s - 1] + (s > t0)")
    assert bound(code, [1, 2, 4], t0=2).data["T"] == 4
    with pytest.raises(sf.DataError, match="t0 holds 2002"):
        bound(code, [2001, 2002, 2004], t0=2002)


def test_an_ordinal_outcome_needs_an_order_that_was_stated():
    words = pd.Series(["low", "medium", "high", "low"])
    with pytest.raises(sf.DataError, match="do not say their order"):
        bind(parse(ORDINAL), pd.DataFrame({"y": words.astype("category")}))
    stated = pd.Categorical(words, categories=["low", "medium", "high"], ordered=True)
    assert bind(parse(ORDINAL), pd.DataFrame({"y": stated})).data["y"].tolist() == [1, 2, 3, 1]


@pytest.mark.parametrize("kind", [int, "category", pd.CategoricalDtype(ordered=True)])
def test_a_rank_that_nobody_chose_still_counts(kind):
    data = bind(parse(ORDINAL), pd.DataFrame({"y": pd.Series([5, 1, 2, 4]).astype(kind)})).data
    assert data["y"].tolist() == [5, 1, 2, 4] and data["K"] == 5


def test_an_ordinal_model_written_by_hand_is_ordered_too():
    code = """
    data {
      int N;
      int K;
      array[N] int<lower=1, upper=K> y;
    }
    parameters {
      ordered[K - 1] c;
    }
    model {
      vector[K] p = append_row(Phi(c), 1) - append_row(0, Phi(c));
      y ~ categorical(p);
    }
    """
    with pytest.raises(sf.DataError, match="do not say their order"):
        bind(parse(code), pd.DataFrame({"y": ["low", "medium", "high"]}))


def test_an_ordinal_outcome_may_have_a_literal_number_of_labels():
    code = """
    data {
      int N;
      array[N] int<lower=1, upper=3> y;
    }
    parameters {
      ordered[2] c;
    }
    model {
      for (n in 1:N) {
        target += ordered_probit_lpmf(y[n] | 0, c);
      }
    }
    """
    words = pd.Series(["low", "high", "medium"], dtype="category")
    with pytest.raises(sf.DataError, match="do not say their order"):
        bind(parse(code), pd.DataFrame({"y": words}))
    stated = words.cat.reorder_categories(["low", "medium", "high"], ordered=True)
    assert bind(parse(code), pd.DataFrame({"y": stated})).data["y"].tolist() == [1, 3, 2]


def test_dropping_a_missing_row_closes_no_gap():
    series = parse("""
    data {
      int N;
      vector[N] y;
    }
    model {
      y[2:] ~ normal(y[:(N - 1)], 1);
    }
    """)
    with pytest.raises(sf.DataError, match="cannot drop row 3: line 7 may rely on the order"):
        bind(series, pd.DataFrame({"y": [1, 2, None, 4]}), drop_missing=True)
    assert bind(series, pd.DataFrame({"y": [None, 2, 3, None]}), drop_missing=True).data["N"] == 2
    indexed = bind(
        parse(WALK), pd.DataFrame({"t": [1, 2, 3], "y": [1, None, 3]}), drop_missing=True
    )
    assert indexed.data["t"].tolist() == [1, 3]


@pytest.mark.parametrize(
    ("declared", "rest", "gap"),
    [
        (
            "array[N] int<lower=0, upper=N> before;",
            """
            model {
              target += y[before];
            }
            """,
            1,
        ),
        (
            "",
            """
            model {
              for (n in 1:N) {
                y[n] ~ normal(n % 4, 1);
              }
            }
            """,
            0,
        ),
        ("", "model { int n = 1; while (n <= N) { y[n] ~ normal(n, 1); n += 1; } }", 0),
        ("", "model { for (n in 1:N) y[n] ~ normal(n == 2, 1); }", 0),
        ("", "model { y ~ normal(y[2], 1); }", 1),
        ("", "model { int k = 0; for (v in y) { k += 1; v ~ normal(k, 1); } }", 0),
        ("", "model { int p = 1; for (n in 2:N) { y[n] ~ normal(y[p], 1); p = n; } }", 1),
        ("", "model { for (n in 1:2) y[n] ~ normal(0, 1); }", 1),
    ],
)
def test_no_row_is_dropped_where_rows_go_by_their_numbers(declared, rest, gap):
    program = parse(f"""
    data {{
      int N;
      vector[N] y;
      {declared}
    }}
    {rest}
    """)
    table = pd.DataFrame({"y": np.where(np.arange(3) == gap, np.nan, 1), "before": [0, 1, 2]})
    with pytest.raises(sf.DataError, match=f"cannot drop row {gap + 1}"):
        bind(program, table, drop_missing=True)


def test_a_row_after_those_that_the_program_names_may_be_dropped():
    program = parse("data { int N; vector[N] y; } model { y ~ normal(y[2] + y[N], 1); }")
    table = pd.DataFrame({"y": [1, 2, None, 4]})
    assert bind(program, table, drop_missing=True).data["y"].tolist() == [1, 2, 4]


def in_order(*labels):
    return pd.Categorical(labels, categories=MONTHS[: MONTHS.index(labels[-1]) + 1], ordered=True)


@pytest.mark.parametrize(
    ("fitted", "new", "codes"),
    [
        (["31/01/2020", "01/02/2020", "04/02/2020"], ["02/02/2020", "06/02/2020"], [3, 7]),
        (["week 01", "week 02", "week 04"], ["week 03", "week 90"], [3, 90]),
        (in_order("Jan", "Mar"), in_order("Feb", "May"), [2, 5]),
    ],
)
def test_new_times_are_placed_as_the_table_spells_them(fitted, new, codes):
    rows = pd.DataFrame({"t": new})
    binding = new_rows(bound(STEPS, fitted), parse(STEPS), rows, skip=["y"], new_levels=True)
    assert binding.data["t"].tolist() == codes and binding.data["T"] == codes[-1]


def test_a_later_year_is_as_many_steps_ahead():
    table = pd.DataFrame({"t": 2000 + TIMES, "y": Y})
    fit = sf.Model.from_code(STEPS, table, engine="stanli").fit()
    means = fit.predict({"t": [2005, 2019, 2010]}, new_levels=True, expected=True)["y"].values
    np.testing.assert_allclose(means[..., 0], fit.posterior["z"].values[..., :5].sum(axis=-1))
    squares = (means[..., 1] - means[..., 2]).ravel() ** 2
    assert squares.mean() == pytest.approx(9, abs=4 * stats.sem(squares))
    with pytest.raises(sf.DataError, match="cannot place '1999'"):
        fit.predict({"t": [1999]}, new_levels=True)


def test_a_new_time_keeps_its_value_as_a_number():
    fit = sf.Model.from_code(TREND, {"t": [1, 2, 3, 4], "y": [1, 2, 3, 4]}, engine="stanli").fit()
    means = fit.predict({"t": [10]}, new_levels=True, expected=True)["y"].values[..., 0]
    effects = (means - 10 * fit.posterior["b"].values).ravel()
    assert effects.mean() == pytest.approx(0, abs=4 * 0.3 / np.sqrt(effects.size))


def test_a_list_of_row_numbers_keeps_its_values():
    code = """
    data { int N; int H; vector[N] y; array[H] int holidays; }
    parameters { real dip; }
    model { vector[N] mu = rep_vector(0, N); mu[holidays] = rep_vector(dip, H); y ~ normal(mu, 1); }
    """
    data = bind(parse(code), pd.DataFrame({"y": np.arange(9.0)}), {"holidays": [7, 3]}).data
    assert data["N"] == 9 and data["holidays"].tolist() == [7, 3]


def test_cutpoints_for_each_group_do_not_order_the_rows():
    code = """
    data {
      int N, J;
      array[N] int<lower=1, upper=J> g;
      vector[N] x;
      array[N] int<lower=1, upper=3> y;
    }
    parameters {
      array[J] ordered[2] c;
    }
    model {
      y ~ ordered_logistic(x, c[g]);
    }
    """
    table = pd.DataFrame({"g": list("abab"), "x": [0, np.nan, 1, 2], "y": [1, 2, 2, 3]})
    model = sf.Model.from_code(code, table, engine="stanli", drop_missing=True)
    assert model.data["g"].tolist() == [1, 1, 2]
