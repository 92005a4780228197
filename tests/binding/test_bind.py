"""Columns, sizes, labels and checks."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stanflow.binding import Binding, bind, parse_assignment
from stanflow.errors import DataError
from stanflow.language import parse, parse_expression

GROUPED = """
data {
  int N;
  int J;
  array[N] int<lower=1, upper=J> g;
  vector[N] y;
}
parameters {
  vector[J] a;
}
model {
  y ~ normal(a[g], 1);
}
"""


def bound(declarations, data=None, given=None, rest="", **options):
    return bind(parse(f"data {{ {declarations} }} {rest}"), data, given, **options)


def test_columns_feed_variables_and_sizes_follow():
    table = pd.DataFrame({"rides": [3, 4, 5], "x": [0.5, 1.5, 2.5]})
    binding = bound(
        """
        int n;
        array[n] int Y;
        vector[n] x;
        """,
        table,
        {"Y": "rides"},
    )
    assert binding.data["n"] == 3 and binding.rows == "n"
    assert binding.data["Y"].tolist() == [3, 4, 5] and binding.data["Y"].dtype.kind == "i"
    assert binding.columns == {"Y": "rides", "x": "x"}


def test_a_similar_name_is_suggested_and_not_used():
    with pytest.raises(DataError, match="did you mean rides=ride"):
        bound(
            """
            int N;
            vector[N] rides;
            """,
            pd.DataFrame({"ride": [1.0]}),
        )
    with pytest.raises(DataError, match="Did you mean 'rides'"):
        bound(
            """
            int N;
            vector[N] Y;
            """,
            pd.DataFrame({"rides": [1.0]}),
            {"Y": "ride"},
        )
    with pytest.raises(DataError, match=r"no data variable 'y'\. Did you mean 'Y'"):
        bound("int Y;", None, {"y": 1})


@pytest.mark.parametrize("y", [pd.Series([4, 5, 6], index=[9, 2, 7]), (4, 5, 6), range(4, 7)])
def test_ordinary_containers_are_accepted(y):
    assert bound("array[3] int y;", {"y": y}).data["y"].tolist() == [4, 5, 6]


@pytest.mark.parametrize(
    "y",
    [
        pd.Series([2, None, 5], dtype="Int64"),
        pd.Series([True, None, False], dtype="boolean"),
        [0.5, np.nan, 1],
        [1, pd.NA, 1],
        np.ma.masked_array([1, 2, 3], mask=[0, 1, 0]),
    ],
)
def test_a_missing_value_names_its_row(y):
    with pytest.raises(DataError, match="'y' has 1 missing value, in row 2"):
        bound("vector[3] y;", {"y": y})


def test_rows_are_dropped_on_request_and_keep_their_numbers():
    table = pd.DataFrame(
        {"g": ["a", None, "b", "c", "b"], "y": [1, 2, 3, None, 5], "unused": [None] * 5}
    )
    binding = bind(parse(GROUPED), table, drop_missing=True)
    assert binding.data["y"].tolist() == [1, 3, 5]
    assert binding.labels["J"] == ("a", "b")
    assert binding.row_labels == ("row 1", "row 3", "row 5")
    assert "Dropped 2 rows" in binding.notes[0]
    with pytest.raises(DataError, match="row 5: 5 is above"):
        bound(
            """
            int N;
            vector<upper=4>[N] y;
            """,
            table,
            drop_missing=True,
        )


def test_whole_floats_are_ints_and_fractions_are_not():
    assert bound("array[2] int k;", {"k": [3.0, 4.0]}).data["k"].dtype.kind == "i"
    with pytest.raises(DataError, match=r"row 2: 4\.6 is not a whole number"):
        bound("array[2] int k;", {"k": [3.0, 4.6]})


def test_big_integers_are_exact_or_refused():
    assert bound("real pop;", {"pop": 5_000_000_000}).data["pop"] == 5e9
    with pytest.raises(DataError, match="32-bit"):
        bound("int pop;", {"pop": 5_000_000_000})


@pytest.mark.parametrize("bounds", ["", "<lower=1>", "<lower=1, upper=J>"])
def test_zero_based_indices_are_never_shifted(bounds):
    program = parse(GROUPED.replace("<lower=1, upper=J>", bounds))
    with pytest.raises(DataError, match="zero-based"):
        bind(program, {"g": [0, 1, 1, 2], "J": 3, "y": [1, 2, 3, 4]})


def test_empty_arrays_keep_their_shape():
    declared = """
    int N;
    matrix[N, 2] X;
    """
    for empty in (np.zeros((0, 2)), []):
        assert bound(declared, {"N": 0, "X": empty}).data["X"].shape == (0, 2)
    with pytest.raises(DataError, match=r"shape \(0, 2\).*shape \(3, 2\)"):
        bound(declared, {"N": 3, "X": np.zeros((0, 2))})


def test_a_transposed_matrix_is_refused():
    with pytest.raises(DataError, match="other way round"):
        bound(
            """
            int N;
            matrix[N - 1, N] X;
            """,
            {"N": 3, "X": np.ones((3, 2))},
        )


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_dates_are_not_numbers(unit):
    dates = np.array(["2020-01-01", "2020-01-02"], dtype=f"datetime64[{unit}]")
    for data in (pd.DataFrame({"t": dates}), {"t": dates}):
        with pytest.raises(DataError, match=r"row 1: .* is a date"):
            bound(
                """
                int N;
                vector[N] t;
                """,
                data,
            )


@pytest.mark.parametrize("y", [pd.Series([True, False]), ["Yes", "no"], ["TRUE", "FALSE"]])
def test_booleans_are_one_and_zero(y):
    assert bound("array[2] int y;", {"y": y}).data["y"].tolist() == [1, 0]


def test_sizes_and_bounds_are_expressions():
    declared = """
    int K;
    array[K] int n;
    vector[sum(n)] y;
    array[K] int<upper=n> k;
    vector[K - 1] d;
    """
    data = {"n": [1, 2], "y": [1, 2, 3], "k": [1, 2], "d": 7}
    assert bound(declared, data).data["d"].tolist() == [7]
    with pytest.raises(DataError, match=r"has 2 values, but .* needs 3 values"):
        bound(declared, data | {"y": [1, 2]})
    with pytest.raises(DataError, match="row 1: 2 is above the upper bound"):
        bound(declared, data | {"k": [2, 2]})


def test_a_scalar_needs_a_known_size():
    with pytest.raises(DataError, match="y=9,"):
        bound(
            """
            int N;
            array[N] int y;
            """,
            None,
            {"y": 9},
        )


def test_a_count_is_not_taken_for_an_id():
    with pytest.raises(DataError, match="give n=VALUE"):
        bound(
            """
            int N;
            int n;
            array[N] int<lower=1, upper=n> y;
            """,
            pd.DataFrame({"y": [3, 7]}),
        )


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(["NA", "None", "007", "7", "Beyoncé", "=1", "a,b"]), max_size=12)
    | st.lists(st.integers(1, 10**12), min_size=1, max_size=12)
)
def test_codes_lead_back_to_the_labels(groups):
    groups = groups if groups and isinstance(groups[0], int) else [*groups, "007"]
    binding = bind(parse(GROUPED), pd.DataFrame({"g": groups, "y": 0.0}))
    names = binding.coordinates("J", binding.data["J"])[binding.data["g"] - 1]
    assert list(map(str, names)) == list(map(str, groups))


def test_a_categorical_keeps_its_order():
    groups = pd.Categorical([30, 10], categories=[30, 20, 10])
    binding = bind(parse(GROUPED), pd.DataFrame({"g": groups, "y": 0.0}))
    assert binding.labels["J"] == ("30", "20", "10") and binding.data["g"].tolist() == [1, 3]


def test_indexes_of_one_size_share_their_labels():
    binding = bound(
        """
        int N;
        int T;
        array[N] int<lower=1, upper=T> home, away;
        """,
        pd.DataFrame({"home": ["b", "c"], "away": ["a", "b"]}),
        rest="""
        parameters {
          vector[T] skill;
        }
        """,
    )
    assert binding.data["home"].tolist() == [2, 3] and binding.data["away"].tolist() == [1, 2]


def test_a_group_level_column_follows_its_group():
    declared = """
    int N;
    int J;
    array[N] int<lower=1, upper=J> g;
    vector[J] u;
    """
    table = pd.DataFrame({"g": ["b", "a"], "u": [2.0, 1.0]})
    assert bound(declared, table).data["u"].tolist() == [1, 2]
    by_name = {"u": pd.Series({"b": 2.0, "a": 1.0})}
    assert bound(declared, table[["g"]], by_name).data["u"].tolist() == [1, 2]
    with pytest.raises(DataError, match=r"row 3: the value differs .* 'a'"):
        bound(declared, pd.DataFrame({"g": ["b", "a", "a"], "u": [2, 1, 3]}))


def test_ranks_are_not_put_in_alphabetical_order_or_closed_up():
    declared = """
    int N;
    int K;
    array[N] int<lower=1, upper=K> y;
    """
    rest = """
    parameters {
      ordered[K - 1] c;
    }
    model {
      y ~ ordered_logistic(zeros_vector(N), c);
    }
    """
    with pytest.raises(DataError, match="do not say their order"):
        bound(declared, pd.DataFrame({"y": ["low", "high"]}), rest=rest)
    assert bound(declared, pd.DataFrame({"y": [1, 4]}), rest=rest).data["y"].tolist() == [1, 4]


def test_rows_lend_their_names_to_parameters():
    table = pd.DataFrame({"school": ["B", "A"], "y": [1, 2]})
    binding = bound(
        """
        int J;
        vector[J] y;
        """,
        table,
        rest="""
        parameters {
          vector[J] theta;
        }
        """,
    )
    assert binding.labels["J"] == binding.row_labels == ("B", "A")


def test_axes_are_unique_and_labelled():
    program = parse(
        GROUPED
        + """
        generated quantities {
          cov_matrix[J] S;
          array[2] real z;
        }
        """
    )
    binding = bind(program, {"g": ["x", "y"], "y": [1, 2]})
    assert [binding.axes(d) for d in program.generated_quantities] == [("J", "J_bis"), ("z_dim_0",)]
    assert binding.coordinates("J_bis", 2).tolist() == ["x", "y"]
    assert binding.coordinates("z_dim_0", 2).tolist() == [1, 2]


def test_defaults_yield_to_everything_else():
    defaults = {"loc": parse_expression("mean(y)"), "width": 3}
    declared = """
    int N;
    vector[N] y;
    real loc;
    real width;
    """
    binding = bound(declared, {"y": [1, 2]}, defaults=defaults)
    assert (binding.data["loc"], binding.data["width"]) == (1.5, 3)
    assert binding.described["loc"] == "default: mean(y) = 1.5"
    binding = bound(declared, {"y": [1, 2], "loc": 0}, {"width": 1}, defaults=defaults)
    assert (binding.data["loc"], binding.data["width"], binding.defaulted) == (0, 1, ())


def test_a_binding_survives_json_and_pickle():
    table = pd.DataFrame({"g": ["NA", "é", "é"], "x": [0.1, 0.2, 0.4]})
    binding = bound(
        """
        int N, K;
        matrix[N, K] X;
        matrix[0, 2] E;
        real top;
        tuple(int, vector[2]) t;
        """,
        table,
        {"X": "~scale(x) + g", "top": np.inf, "t": (1, np.ones(2))},
    )
    for copy in (Binding.from_json(binding.to_json()), pickle.loads(pickle.dumps(binding))):
        np.testing.assert_equal(copy.data, binding.data)
        assert (copy.feeds, copy.labels) == (binding.feeds, binding.labels)
        assert copy.data["E"].shape == (0, 2) and copy.data["t"] == {"1": 1, "2": [1, 1]}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("v=9", 9),
        ("v=-1e-3", -0.001),
        ("v=1,2,3", [1, 2, 3]),
        ("v=9,", [9]),
        ("v=[[1,2]]", [[1, 2]]),
        ("v=a,b", "a,b"),
        ("v=~I(a==1)+b", "~I(a==1)+b"),
    ],
)
def test_shell_values(text, value):
    assert parse_assignment(text) == ("v", value)


@pytest.mark.parametrize("text", ["v", "v=", "=1", "v=[1,", "v=1,000"])
def test_unclear_shell_values_are_refused(text):
    with pytest.raises(DataError, match=r"cannot read|thousands"):
        parse_assignment(text)


@pytest.mark.parametrize("bounds", ["<lower=0, upper=J>", ""])
def test_an_index_where_zero_means_no_group_is_left_alone(bounds):
    declared = f"""
    int N, J;
    array[N] int{bounds} g;
    """
    rest = """
    parameters {
      vector[J] a;
    }
    model {
      if (g[1] > 0) {
        target += a[g[1]];
      }
    }
    """
    assert bound(declared, {"g": [0, 2], "J": 2}, rest=rest).data["g"].tolist() == [0, 2]
    with pytest.raises(DataError, match="give J=VALUE"):
        bound(declared, {"g": [0, 2]}, rest=rest)


def test_labels_that_spell_column_names_stay_labels():
    binding = bind(parse(GROUPED), pd.DataFrame({"x": [1, 2], "y": [3, 4]}), {"g": ["y", "x"]})
    assert binding.data["g"].tolist() == [2, 1]


def test_a_default_column_is_reported_as_a_default_whatever_its_name():
    declared = """
    int N;
    vector[N] y;
    """
    binding = bound(declared, pd.DataFrame({"default": [0, 1]}), defaults={"y": "default"})
    assert binding.described["y"] == "default: column 'default'"
