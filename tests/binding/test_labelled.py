"""Labelled values go by their labels, and groups keep what belongs to them."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from binding.rows import new_rows
from hypothesis import given, settings
from hypothesis import strategies as st

import stanflow as sf
from stanflow.binding import bind
from stanflow.language import parse

TREES = ["oak", "ash", "elm"]
W = pd.DataFrame([[0, 0, 1], [0, 0, 1], [1, 1, 0]], TREES, TREES)
SORTED_W = [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
INDEX = """
int N;
int J;
array[N] int<lower=1, upper=J> g;
"""
ROWS = pd.DataFrame({"g": [*TREES, "oak"]})


def bound(declarations, data=None, rest="", **given):
    return bind(parse(f"data {{ {declarations} }} {rest}"), data, given)


@pytest.mark.parametrize(
    "matrix",
    [
        W,
        W[["elm", "oak", "ash"]],
        W.reset_index(drop=True),
        W.set_axis(range(3), axis=1),
        xr.DataArray(W),
    ],
)
def test_both_sides_of_a_square_matrix_follow_the_groups(matrix):
    binding = bound(
        f"""
        {INDEX}
        matrix[J, J] W;
        """,
        ROWS,
        W=matrix,
    )
    assert binding.data["W"].tolist() == SORTED_W and binding.labels["J"] == ("ash", "elm", "oak")


def test_a_square_matrix_may_be_columns_of_the_table():
    table = W.loc[ROWS.g].reset_index(names="g")
    assert (
        bound(
            f"""
            {INDEX}
            matrix[J, J] W;
            """,
            table,
            W=TREES,
        )
        .data["W"]
        .tolist()
        == SORTED_W
    )


def test_values_are_described_in_the_order_that_they_are_used():
    binding = bound(
        f"""
        {INDEX}
        vector[J] u;
        """,
        ROWS,
        u=pd.Series([1, 2, 3], TREES),
    )
    assert binding.described["u"] == "given as 2, 3, 1, matched by label"


@pytest.mark.parametrize("ids", [[1, 2, 3], [1001, 1007, 1020]])
def test_numbers_label_groups_too(ids):
    table, u = pd.DataFrame({"g": ids}), pd.Series([30, 10, 20], np.array(ids)[[2, 0, 1]])
    assert bound(
        f"""
        {INDEX}
        vector[J] u;
        """,
        table,
        u=u,
    ).data["u"].tolist() == [10, 20, 30]


def test_labels_are_followed_where_a_size_is_a_literal():
    rest = """
    model {
      target += u[g];
    }
    """
    binding = bound(
        """
        int N;
        array[N] int g;
        vector[3] u;
        """,
        ROWS,
        rest,
        u=pd.Series([1, 2, 3], TREES),
    )
    assert binding.data["u"].tolist() == [2, 3, 1]


def test_labels_follow_the_tables_rows_and_a_matrixs_columns():
    table = pd.DataFrame({"tree": ["elm", "oak", "ash"], "a": [1, 2, 3], "b": [4, 5, 6]})
    declared = """
    int N, K;
    matrix[N, K] X;
    matrix[N, N] W;
    vector[K] scale;
    """
    data = bound(declared, table, X="a,b", W=W, scale=pd.Series({"b": 2, "a": 1})).data
    assert data["W"].tolist() == [[0, 1, 1], [1, 0, 0], [1, 0, 0]]
    assert data["scale"].tolist() == [1, 2]


def test_a_table_of_groups_follows_its_names():
    table = pd.DataFrame({"tree": TREES, "u": [1, 2, 3]})
    assert bound(
        f"""
        {INDEX}
        vector[J] u;
        """,
        table,
        g=list(ROWS.g),
    ).data["u"].tolist() == [2, 3, 1]


def test_labelled_values_in_a_mapping_follow_each_other():
    data = {"u": pd.Series([1, 2, 3], TREES), "W": W.loc[::-1, ["ash", "elm", "oak"]]}
    assert (
        bound(
            """
            int J;
            vector[J] u;
            matrix[J, J] W;
            """,
            data,
        )
        .data["W"]
        .tolist()
        == W.values.tolist()
    )


@pytest.mark.parametrize(
    ("table", "u", "reason"),
    [
        (ROWS, pd.Series([1, 2, 3], ["oak", "ash", "yew"]), "lack 'elm' and add 'yew'"),
        (ROWS, pd.Series([1, 2, 3], ["Oak", "Ash", "Elm"]), "lack 'ash', 'elm', 'oak'"),
        (ROWS, pd.Series([1, 2, 3], [0, 5, 9]), "must name each group once"),
        (ROWS, pd.Series([1, 2, 3, 4, 5], [*TREES, "fir", "yew"]), "groups that have no rows"),
        (ROWS[:3], [1, 2, 3], "could follow the rows of g or its sorted groups"),
        (pd.DataFrame({"g": ["s2", "s10", "s2"]}), [1, 2], "sorted in two ways"),
    ],
)
def test_values_that_cannot_be_matched_to_groups_are_refused(table, u, reason):
    with pytest.raises(sf.DataError, match=reason):
        bound(
            f"""
            {INDEX}
            vector[J] u;
            """,
            table,
            u=u,
        )


def test_a_square_matrix_is_never_moved_along_one_side_alone():
    with pytest.raises(sf.DataError, match="both sides the same labels"):
        bound(
            f"""
            {INDEX}
            matrix[J, J] W;
            """,
            ROWS,
            W=W.set_axis(["V1", "V2", "V3"], axis=1),
        )


def test_names_that_match_none_of_the_tables_are_refused():
    table = pd.DataFrame({"tree": ["Oak", "Ash", "Elm"], "y": [1, 2, 3]})
    with pytest.raises(sf.DataError, match="must name each row once"):
        bound(
            """
            int N;
            vector[N] y;
            matrix[N, N] W;
            """,
            table,
            W=W,
        )


@pytest.mark.parametrize("apart", ["g", "u"])
def test_a_series_finds_its_rows_before_they_are_reduced_to_groups(apart):
    table = pd.DataFrame({"g": np.repeat(TREES, 2), "u": np.repeat([3, 1, 2], 2)}, list("pqrstu"))
    rest = table.sort_values("g").drop(columns=apart).assign(y=0)
    binding = bound(
        f"""
        {INDEX}
        vector[N] y;
        vector[J] u;
        """,
        rest,
        **{apart: table[apart]},
    )
    assert binding.data["u"].tolist() == [1, 2, 3]


def test_a_table_of_areas_follows_the_labels_of_their_edges():
    declared = """
    int J, E;
    vector[J] y;
    array[E] int<lower=1, upper=J> a, b;
    """
    table = pd.DataFrame({"id": [2, 0, 1], "y": [30, 10, 20]})
    assert bound(declared, table, a=[0, 1], b=[1, 2]).data["y"].tolist() == [10, 20, 30]
    with pytest.raises(sf.DataError, match="Sort the table"):
        bound(declared, table.assign(id=[3, 1, 2]), a=[1, 2], b=[2, 3])
    with pytest.raises(sf.DataError, match="lack 'elm' and add 'Elm'"):
        bound(declared, table.assign(id=["oak", "ash", "Elm"]), a=TREES[:2], b=TREES[1:])


def test_new_rows_in_a_mapping_go_by_their_labels_too():
    program = parse("""
    data {
      int N, K;
      matrix[N, K] X;
      vector[N] w, y;
    }
    """)
    x = pd.DataFrame({"p": [1, 2], "q": [3, 4]}, ["a", "b"])
    fitted = bind(program, {"X": x, "w": [0, 0], "y": [0, 0]})
    new = {"X": x[["q", "p"]], "w": pd.Series({"b": 6, "a": 5})}
    data = new_rows(fitted, program, new, skip=["y"]).data
    assert data["X"].tolist() == [[1, 3], [2, 4]] and data["w"].tolist() == [5, 6]
    with pytest.raises(sf.DataError, match="must have the columns p, q"):
        new_rows(fitted, program, new | {"X": x.set_axis(["r", "s"], axis=1)}, skip=["y"])


def test_row_numbers_in_another_order_are_refused():
    table = pd.DataFrame({"y": [1, 2, 3]})
    with pytest.raises(sf.DataError, match="by label or by position"):
        bound(
            """
            int N;
            vector[N] x, y;
            """,
            table[::-1],
            x=table.y,
        )
    assert (
        bound(
            """
            int N;
            vector[N] x, y;
            """,
            table[::-1],
            x=table.y[::-1],
        ).data["x"][0]
        == 3
    )


def test_labels_in_one_index_and_positions_in_another_are_refused():
    with pytest.raises(sf.DataError, match="Give labels in both"):
        bound(
            f"""
            {INDEX}
            int E;
            array[E] int<lower=1, upper=J> edge;
            vector[J] u;
            """,
            ROWS,
            edge=[1, 3],
        )


NESTED = """
data {
  int N, R, S;
  array[N] int<lower=1, upper=R> room;
  array[R] int<lower=1, upper=S> school;
  vector[S] funds;
  vector[N] y;
}
parameters {
  real b;
  vector[S] by_school;
  vector[R] by_room;
}
model {
  b ~ normal(0, 1);
  by_school ~ normal(b * funds, 1);
  by_room ~ normal(by_school[school], 0.5);
  y ~ normal(by_room[room], 1);
}
"""
PUPILS = pd.DataFrame(
    {
        "school": ["west", "east"] * 4,
        "room": ["a", "d", "c", "b"] * 2,
        "funds": [2.0, -1.0] * 4,
        "y": [3.1, -2.0, 2.2, -1.1, 2.7, -2.4, 1.9, -0.6],
    }
)


@pytest.fixture(scope="module")
def nested():
    return sf.Model.from_code(NESTED, PUPILS, engine="stanli").fit()


@pytest.mark.parametrize("table", [PUPILS, PUPILS.to_dict("list")])
def test_nested_groups_may_be_text(table):
    binding = bind(parse(NESTED), table)
    assert binding.data["school"].tolist() == [2, 1, 2, 1]
    assert binding.data["funds"].tolist() == [-1, 2]
    assert binding.labels == {"R": tuple("abcd"), "S": ("east", "west")}


def test_nesting_may_be_given_by_label():
    given = {"school": {"d": "east", "c": "west", "b": "east", "a": "west"}, "funds": [-1, 2]}
    assert bind(parse(NESTED), PUPILS[["room", "y"]], given).data["school"].tolist() == [2, 1, 2, 1]


def test_rooms_that_share_a_name_across_schools_are_refused():
    with pytest.raises(sf.DataError, match="give each a name of its own"):
        bind(parse(NESTED), PUPILS.assign(room=["a", "a", "b", "b"] * 2))


def test_new_rooms_come_from_their_school_and_new_schools_from_the_population(nested):
    new = {"room": ["a", "e", "f", "g"], "school": ["west", "east", "north", "north"]}
    new = pd.DataFrame(new).assign(funds=[2, -1, 5, 5])
    means = nested.predict(new, new_levels=True, expected=True)["y"].values.reshape(-1, 4)
    draws = nested.posterior.stack(sample=("chain", "draw"))
    np.testing.assert_allclose(means[:, 0], draws.by_room.sel(R="a"))
    z = np.column_stack(
        [
            (means[:, 1] - draws.by_school.sel(S="east")) / 0.5,
            (means[:, 2] - 5 * draws.b) / np.sqrt(1.25),
            (means[:, 2] - means[:, 3]) / np.sqrt(0.5),
        ]
    )
    np.testing.assert_allclose(z.mean(axis=0), 0, atol=4 / np.sqrt(len(z)))
    np.testing.assert_allclose(z.var(axis=0), 1, atol=4 * np.sqrt(2 / len(z)))


@pytest.mark.parametrize("kind", [dict, pd.DataFrame])
def test_a_known_group_keeps_its_predictor_and_its_parent(nested, kind):
    same = nested.predict(kind({"room": ["a"], "school": ["west"], "funds": [2]}), expected=True)
    alone = nested.predict(kind({"room": ["a"]}), expected=True)
    xr.testing.assert_equal(same.drop_vars(["funds", "school"]), alone)
    with pytest.raises(sf.DataError, match="'west' was fitted with funds = 2"):
        nested.predict(kind({"room": ["a"], "funds": [100]}))
    with pytest.raises(sf.DataError, match="'a' was fitted with school = 'west'"):
        nested.predict(kind({"room": ["a"], "school": ["east"]}))


def test_a_predictor_that_was_given_by_label_is_kept_too():
    program = parse(f"""
    data {{
      {INDEX}
      vector[J] u;
      vector[N] y;
    }}
    """)
    fitted = bind(program, ROWS.assign(y=0), {"u": {"oak": 1, "ash": 2, "elm": 3}})
    rows = pd.DataFrame({"g": ["oak", "yew"], "u": [1, 7]})
    new = new_rows(fitted, program, rows, skip=["y"], new_levels=True)
    assert new.data["u"].tolist() == [2, 3, 1, 7]
    with pytest.raises(sf.DataError, match="'oak' was fitted with u = 1"):
        new_rows(fitted, program, rows[:1].assign(u=100), skip=["y"])


@pytest.mark.parametrize("column", ["uranium", "u"])
def test_a_predictor_is_known_by_each_name_that_it_had(column):
    program = parse(f"""
    data {{
      {INDEX}
      vector[J] u;
      vector[N] y;
    }}
    """)
    table = ROWS.assign(y=0, uranium=[1, 2, 3, 1])
    for u in ("uranium", table.groupby("g").uranium.first()):
        fitted = bind(program, table, {"u": u})
        with pytest.raises(sf.DataError, match="'oak' was fitted with u = 1"):
            new_rows(fitted, program, pd.DataFrame({"g": ["oak"], column: 100}), skip=["y"])


SPATIAL = """
data {
  int N, J, T, K;
  array[N] int<lower=1, upper=J> g;
  array[N] int<lower=1, upper=T> t;
  matrix[N, K] X;
  vector[K] scale;
  vector[J] u, v;
  matrix[J, J] D;
  vector[N] y;
}
parameters {
  vector[K] b;
  vector[J] a;
  vector[T] level;
}
model {
  b ~ normal(0, scale);
  a ~ multi_normal(u + 2 * v, exp(-D));
  level[1] ~ normal(0, 1);
  level[2:T] ~ normal(level[1:(T - 1)], 1);
  y ~ normal(X * b + a[g] + level[t], 1);
}
"""


def spatial(rng=None):
    """One data set, with its rows and every labelled axis in an order of `rng`'s."""

    def shuffled(value, axis=0):
        return value if rng is None else value.sample(frac=1, axis=axis, random_state=rng)

    fixed, names = np.random.default_rng(1), ["oak", "Ash", "site 10", "site 2"]
    table = pd.DataFrame(fixed.normal(size=(12, 3)), columns=["p", "q", "y"])
    table = table.assign(g=names * 3, u=[0.5, -1, 2, 0] * 3, t=[2004, 2001, 2007] * 4)
    places = fixed.uniform(0, 3, 4)
    distances = pd.DataFrame(np.abs(places - places[:, None]), names, names)
    given = {
        "X": "~ p + q",
        "scale": shuffled(pd.Series({"p": 0.1, "q": 3})),
        "v": shuffled(pd.Series(fixed.normal(size=4), names)),
        "D": shuffled(shuffled(distances), axis=1),
    }
    return sf.Model.from_code(SPATIAL, shuffled(table), bind=given, engine="stanli")


def exact_means(model):
    """The posterior is normal, so Stan's own gradients at a few points give its mean."""
    evaluator = model.problem.evaluator()
    size = sum(model.data[name] for name in "KJT")
    points = np.vstack([np.zeros(size), np.eye(size)])
    origin, *others = (evaluator.log_density_gradient(point)[1].copy() for point in points)
    return np.linalg.solve(origin - np.array(others), origin)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 2**32 - 1))
def test_shuffling_rows_and_labels_changes_no_estimate(seed):
    plain, shuffled = spatial(), spatial(np.random.default_rng(seed))
    assert shuffled.problem.binding.labels == plain.problem.binding.labels
    np.testing.assert_allclose(exact_means(shuffled), exact_means(plain), atol=1e-9)


@pytest.mark.parametrize("kind", [dict, pd.DataFrame])
def test_a_header_in_another_case_feeds_its_variable(kind):
    declared = """
    int N, J;
    array[N] int<lower=1, upper=J> site;
    vector[N] mass;
    vector[0 * J] u;
    """
    binding = bound(declared, kind({"Site": ["b", "a"], "MASS": [1, 2], "n": [7, 7]}))
    assert binding.data["site"].tolist() == [2, 1] and binding.data["mass"].tolist() == [1, 2]
    assert binding.data["N"] == 2
    assert "mass is fed by" in binding.notes[1] and "MASS" in binding.described["mass"]


@pytest.mark.parametrize(
    ("declared", "data"),
    [
        (
            """
            int N;
            vector[N] mass;
            """,
            pd.DataFrame({"Mass": [1], "MASS": [2]}),
        ),
        (
            """
            int N;
            vector[N] x, X;
            """,
            pd.DataFrame({"x": [1]}),
        ),
        (
            """
            int K;
            vector[K] y;
            array[K] int n;
            """,
            {"y": [1, 2], "N": 2},
        ),
    ],
)
def test_a_header_that_could_mean_something_else_is_not_used(declared, data):
    with pytest.raises(sf.DataError, match="nothing feeds"):
        bound(declared, data)


@pytest.mark.parametrize("name", ["x", "y"])
@pytest.mark.parametrize("infinity", [float("inf"), "Inf"])
def test_an_infinite_measurement_is_refused_in_json_as_in_a_table(tmp_path, name, infinity):
    file = tmp_path / "data.json"
    file.write_text(json.dumps({"x": [1, 2], "y": [1, 2]} | {name: [1, infinity]}))
    with pytest.raises(sf.DataError, match=f"'{name}', row 2: inf is not a finite number"):
        bound(
            """
            int N;
            vector[N] x, y;
            """,
            file,
            """
            model {
              y ~ normal(x, 1);
            }
            """,
        )


@pytest.mark.parametrize("slip", ["Oak", "oak.", "o ak", "ｏａｋ", "oak\0"])
def test_labels_that_may_be_slips_are_kept_apart_only_on_request(slip):
    program = parse(f"""
    data {{
      {INDEX}
      int K;
      matrix[N, K] X;
    }}
    parameters {{
      vector[J] a;
    }}
    """)
    clean = ROWS.assign(f=ROWS.g)
    for column in "gf":
        table = clean.assign(**{column: [*TREES, slip]})
        with pytest.raises(sf.DataError, match="spelled almost alike"):
            bind(program, table, {"X": "~ 0 + f"})
        data = bind(program, table, {"X": "~ 0 + f"}, exact_labels=True).data
        assert data["J"] + data["K"] == 7
    fitted = bind(program, clean, {"X": "~ f"})
    with pytest.raises(sf.DataError, match="spelled almost alike"):
        new_rows(fitted, program, {"g": [slip], "f": ["oak"]}, new_levels=True)
