"""Further tables of group-level columns."""

import numpy as np
import pandas as pd
import pytest

import stanflow as sf
from stanflow.binding import bind
from stanflow.language import parse

CODE = """
data {
  int N;
  int J;
  array[N] int<lower=1, upper=J> county;
  vector[J] uranium;
  vector[N] y;
}
parameters {
  real b;
  vector[J] a;
}
model {
  b ~ normal(0, 1);
  a ~ normal(b * uranium, 1);
  y ~ normal(a[county], 1);
}
"""
PROGRAM = parse(CODE)
HOMES = pd.DataFrame({"county": ["Cook", "Anoka", "Cook", "Lake"], "y": [1.0, 2, 3, 4]})
COUNTIES = pd.DataFrame({"county": ["Lake", "Cook", "Anoka"], "uranium": [0.25, 1.5, -2]})
NESTED = parse("""
data {
  int N;
  int R;
  int S;
  array[N] int<lower=1, upper=R> room;
  array[R] int<lower=1, upper=S> school;
  matrix[R, 2] U;
  vector[S] budget;
  matrix[N, 1] X;
}
""")
NESTED_BIND = {"U": "~center(size) + budget", "X": "~age:budget"}


@pytest.mark.parametrize("seed", range(8))
def test_nested_tables_give_what_their_merger_does(seed):
    rng = np.random.default_rng(seed)
    schools = pd.DataFrame({"school": rng.permutation([*"abcde"]), "budget": rng.random(5)})
    rooms = pd.DataFrame(
        {"room": rng.permutation(9) * 7, "school": rng.choice([*"abcd"], 9), "size": rng.random(9)}
    )
    pupils = pd.DataFrame({"room": rng.choice(rooms.room, 20) * 1.0, "age": rng.random(20)})
    further = [rooms, schools.set_index("school")][:: 1 if seed % 2 else -1]
    merged = pupils.merge(rooms, how="left").merge(schools, how="left")
    found, expected = (bind(NESTED, data, NESTED_BIND) for data in ([pupils, *further], merged))
    np.testing.assert_equal(found.data, expected.data)
    np.testing.assert_equal(found.kept, expected.kept)
    assert found.labels == expected.labels


def test_each_file_keeps_its_own_way_of_writing(tmp_path):
    homes, counties = tmp_path / "homes.xlsx", tmp_path / "counties.csv"
    pd.DataFrame({"county": [27.0, 3, 27], "y": ["1.5", "2", "3"], "x": [0.5, 1, 0.5]}).to_excel(
        homes
    )
    counties.write_text(";County ;uranium;x\n1; 3 ;0,25;1\n2;27;1,5;0,50\n3;40;high;2\n")
    binding = bind(PROGRAM, [homes, counties])
    assert binding.data["uranium"].tolist() == [0.25, 1.5] and binding.data["y"][0] == 1.5
    assert f"column 'uranium' of {counties}" in binding.described["uranium"]
    assert "Left out" in binding.notes[-1] and "County '40'" in binding.notes[-1]


def test_several_columns_may_make_the_key():
    program = parse("data { int N; vector[N] rain; }")
    plots = {"site": ["a", "b", "a"], "year": [2021, 2020, 2020]}
    weather = {"site": [*"aabb"], "year": [2020, 2021] * 2, "rain": [1, 2, 3, 4]}
    assert bind(program, [plots, weather]).data["rain"].tolist() == [2, 3, 1]


def test_a_gap_is_an_error_or_drops_the_rows_of_its_group():
    tables = [HOMES, COUNTIES.assign(uranium=[0.25, None, -2], unused=None)]
    with pytest.raises(sf.DataError, match="table 2 has 1 missing value, in row 2 for county 'Co"):
        bind(PROGRAM, tables)
    binding = bind(PROGRAM, tables, drop_missing=True)
    assert binding.data["y"].tolist() == [2, 4] and binding.labels["J"] == ("Anoka", "Lake")
    assert binding.notes[0].endswith("1, 3.")


@pytest.mark.parametrize("gap", ["room", "school"])
def test_a_row_without_a_group_takes_no_other_groups_values(gap):
    program = parse("data { int N; vector[N] budget; }")
    tables = [
        {"room": [1, None if gap == "room" else 2, 3]},
        {"room": [1, 2, 3], "school": ["a", None if gap == "school" else "a", "b"]},
        {"school": ["a", "b"], "budget": [5, 6]},
    ]
    with pytest.raises(sf.DataError, match=f"column '{gap}'.* has 1 missing value, in row 2"):
        bind(program, tables)
    assert bind(program, tables, drop_missing=True).data["budget"].tolist() == [5, 6]


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ([HOMES, COUNTIES.iloc[[0, 1, 2, 1]]], "more than one row for county 'Cook': rows 2, 4"),
        ([COUNTIES, HOMES], "observations goes first"),
        ([HOMES, COUNTIES.replace("Cook", "cook")], "no row for county 'Cook'.* mean 'cook'"),
        ([HOMES, COUNTIES.rename(columns={"county": "name"})], "table 2 shares no column"),
        ([HOMES.assign(id=[1, 2, 3, 1]), COUNTIES.assign(id=[1, 2, 3])], "'county' or by 'id'"),
        ([HOMES, COUNTIES.assign(y=[4, 1, 2])], "'y' is in two tables .* '3' in row 3 of table 1"),
        ([HOMES, COUNTIES, COUNTIES.assign(uranium=1, z=2)], "'uranium' is in two tables"),
        ([HOMES, COUNTIES.assign(uranium=["1", "x", "2"])], "table 2, row 2 for county 'Cook'"),
        ([HOMES, HOMES], "to add rows"),
        ([HOMES, {"county": ["Cook"], "uranium": [1, 2]}], "columns of one length"),
        ([HOMES, COUNTIES[:0]], "table 2 has no rows"),
        ([1, 2], "cannot use a list"),
        ([HOMES, COUNTIES.uranium], "cannot use a Series"),
    ],
)
@pytest.mark.parametrize("drop_missing", [False, True])
def test_mistakes_are_named(tables, message, drop_missing):
    with pytest.raises(sf.DataError, match=message):
        bind(PROGRAM, tables, drop_missing=drop_missing)


def test_only_an_unseen_group_needs_its_columns_again():
    fit = sf.Model.from_code(CODE, [HOMES, COUNTIES], engine="stanli").fit(progress=False)
    known = fit.predict({"county": ["Lake"]}, expected=True)["y"]
    np.testing.assert_allclose(known[..., 0], fit.posterior["a"].sel(J="Lake"))
    more = pd.concat([COUNTIES, pd.DataFrame({"county": ["Pine"], "uranium": [30]})])
    new = fit.predict([{"county": ["Lake", "Pine"]}, more], expected=True, new_levels=True)["y"]
    np.testing.assert_allclose(new[..., 0], known[..., 0])
    departures = new[..., 1] - 30 * fit.posterior["b"]
    assert float(departures.std()) == pytest.approx(1, abs=4.5 / np.sqrt(2 * departures.size))
