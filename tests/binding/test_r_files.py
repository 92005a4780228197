"""R's files give what R holds. R itself wrote the samples, with samples/write.R."""

from pathlib import Path

import numpy as np
import pytest

from stanflow.binding import bind
from stanflow.binding.table.reading import read_table
from stanflow.errors import DataError
from stanflow.language import parse

SAMPLES = Path(__file__).parent / "samples"
VECTOR = parse("""
data {
  int N;
  vector[N] y;
}
""")
GROUPS = parse("""
data {
  int N, J;
  array[N] int<lower=1, upper=J> g;
  vector[N] y;
}
parameters {
  vector[J] a;
}
model {
  y ~ normal(a[g], 1);
}
""")


@pytest.fixture(params=["frame.rds", "frame.R"])
def frame(request):
    return SAMPLES / request.param


@pytest.fixture(params=["list.rds", "variables.R", "variables.rda"])
def variables(request):
    return SAMPLES / request.param


@pytest.fixture
def dump(tmp_path):
    def write(text, name="model.data.R"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


def test_a_factor_keeps_its_levels_and_their_order(frame):
    binding = bind(GROUPS, frame, {"g": "site", "y": "height"})
    assert binding.labels["J"] == ("oak", "ash", "elm", "Zürich")
    assert binding.data["g"].tolist() == [1, 4, 2, 1]
    assert binding.row_labels == ("ann", "bo", "cy", "di")


def test_only_an_ordered_factor_is_ordered(frame):
    table = read_table(frame, {})
    assert table.column("vigour").categories == ("low", "medium", "high")
    assert table.column("vigour").ordered and not table.column("site").ordered


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("height", [1.5, -2.25, 1e5, 4]),
        ("alive", [1, 0, 1, 0]),
        ("down", [4, 3, 2, 1]),
        ("id", [7, 8, 7, 9]),
        ("centred", [-1.5, -0.5, 0.5, 1.5]),
    ],
)
def test_columns_of_numbers(frame, column, values):
    assert bind(VECTOR, frame, {"y": column}).data["y"].tolist() == values


def test_a_matrix_in_a_column_feeds_a_matrix(frame):
    binding = bind(
        parse("""
        data {
          int N, K;
          matrix[N, K] pair;
        }
        """),
        frame,
    )
    assert binding.data["pair"].tolist() == [[1, 5], [2, 6], [3, 7], [4, 8]]


@pytest.mark.parametrize("column", ["gap_int", "gap_logical", "gap_text", "gap_factor"])
def test_each_type_of_na_is_missing(frame, column):
    binding = bind(GROUPS, frame, {"g": column, "y": "height"}, drop_missing=True)
    assert binding.data["y"].tolist() == [1.5, 1e5, 4]


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("day", "'2024-01-30 00:00:00' is a date"),
        ("time", "'2024-06-01 23:30:00-04:00' is a date"),
        ("wait", "'1 days 00:00:00' is a date or a time"),
        ("site", "'oak' is not a number"),
        ("nested", "is a list"),
    ],
)
def test_what_r_stores_as_numbers_is_not_always_a_number(frame, column, message):
    with pytest.raises(DataError, match=message):
        bind(VECTOR, frame, {"y": column})


def test_stan_data_keep_their_shapes(variables):
    program = parse("""
    data {
      int N, M;
      vector[N] y;
      array[5] int down;
      array[M] int none;
      array[1] real one;
      matrix[2, 3] X;
      array[2] matrix[3, 4] A;
      array[2] vector[3] rows;
      matrix[2, 2] D;
      array[2] int counts;
    }
    """)
    expected = {
        "N": 2,
        "M": 0,
        "y": [0.1, -1e-8],
        "down": [5, 4, 3, 2, 1],
        "none": [],
        "one": [7],
        "X": [[1, 3, 5], [2, 4, 6]],
        "A": np.fromfunction(lambda i, j, k: 1 + i + 2 * j + 6 * k, (2, 3, 4)),
        "rows": [[1, 2, 3], [4, 5, 6]],
        "D": [[1, 3], [2, 4]],
        "counts": [1, 2],
    }
    np.testing.assert_equal(bind(program, variables).data, expected)


def test_names_along_an_axis_are_kept(variables):
    values = read_table(variables, {}).values
    assert values["u"].to_dict() == {"oak": 1, "ash": 2, "elm": 3}
    assert (values["W"].loc["ash", "oak"], values["W"].loc["oak", "elm"]) == (2, 7)
    assert values["limits"].tolist() == [-np.inf, np.inf]


@pytest.mark.parametrize(
    ("declaration", "message"),
    [("matrix[2, 2] gaps", "1 missing value, in row 2"), ("vector[3] distances", "class 'dist'")],
)
def test_an_unusable_variable_is_an_error_where_it_is_used(variables, declaration, message):
    with pytest.raises(DataError, match=message):
        bind(parse(f"data {{ {declaration}; }}"), variables)


def test_the_one_data_frame_of_a_workspace_is_read_with_its_single_numbers():
    program = parse("""
    data {
      int N;
      vector[N] y;
      real prior_sd;
    }
    """)
    data = bind(program, SAMPLES / "one_frame.RData").data
    np.testing.assert_equal(data, {"N": 3, "y": [1, 2, 3], "prior_sd": 2.5})


@pytest.mark.parametrize(
    ("name", "message"),
    [("two_frames.RData", "holds 'train', 'test'"), ("frame_and_vector.RData", "sheet='train'")],
)
def test_one_of_several_objects_must_be_chosen(name, message):
    with pytest.raises(DataError, match=message):
        bind(VECTOR, SAMPLES / name)
    assert bind(VECTOR, SAMPLES / name, sheet="train").data["y"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("N <- 3\ny <- \nc(1, 2.5,\n-3e-2)\n", [1, 2.5, -0.03]),
        ('"N" <- 3L; `y` = c(1L, 2L, .5) # a comment', [1, 2, 0.5]),
        ("'y' <- -1:1", [-1, 0, 1]),
        ("y <- c(2:1, TRUE, F)", [2, 1, 1, 0]),
        ("y <- c(1e+05, 2.)", [1e5, 2]),
        ("N <- c(1)\ny <- c(4)", [4]),
        ("N <- 1\ny <- 4", [4]),
        ("y <- double(2)", [0, 0]),
        ("N <- 0\ny <- numeric(0)", []),
        ("y <- structure(c(1, 2), .Dim = c(2))", [1, 2]),
        ("y <- structure(1:2, .Dim = as.integer(c(2)))", [1, 2]),
        ("info <- 1\nnancy <- 2\ny <- c(5, 6)", [5, 6]),
        ("list(N = 2L, y = c(5, 6))", [5, 6]),
        ("stan_data <- list(N = 2L, y = c(5, 6))", [5, 6]),
        ('structure(1:4, dim = c(2L, 2L), dimnames = list(NULL, c("x", "y")))', [3, 4]),
        ('y <- structure(2:1, .Label = c("10", "20"), class = "factor")', [20, 10]),
    ],
)
def test_spellings_in_a_dump(dump, text, values):
    assert bind(VECTOR, dump(text)).data["y"].tolist() == values


def test_a_dump_spells_infinity_as_cmdstan_does(dump):
    table = read_table(dump("y <- c(-inf, Infinity, +Inf)", "limits.rdump"), {})
    assert table.column("y").numbers().tolist() == [-np.inf, np.inf, np.inf]


@pytest.mark.parametrize("seed", range(8))
def test_any_array_is_filled_first_axis_fastest(dump, seed):
    rng = np.random.default_rng(seed)
    array = rng.normal(size=rng.integers(seed > 1, 4, size=rng.integers(1, 5)))
    cells = [repr(float(array[index[::-1]])) for index in np.ndindex(array.shape[::-1])]
    sizes = ", ".join(map(str, array.shape))
    text = f"y <- \nstructure(c({', '.join(cells)}),\n.Dim = c({sizes}))\n"
    found = bind(
        parse(f"""
        data {{
          array[{sizes}] real y;
        }}
        """),
        dump(text),
    ).data["y"]
    np.testing.assert_array_equal(found, array, strict=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y <- c(1, NA, NaN, NA_integer_)", "3 missing values"),
        ("N <- 5\ny <- c(3)", "has 1 value, but"),
        ("y <- 1:2\ny <- 3:4", "line 2: 'y' is given more than once"),
        ("y <- structure(1:5, .Dim = 2:3)", "5 values do not fill an array of 2 by 3"),
        ("list(y = structure(.Data = 1:4, .Dim = c(2, 2)))", "BUGS"),
        ("N <- 3\ny <- rnorm(3)", "line 2: cannot read this call of rnorm.*runs no R"),
        ("x <- 1:2\ny <- x", "line 2: x is a name"),
        ("y <- c(1, 2) * 2", r"line 1: cannot read '\* 2'"),
        ("y <- c(1 - 2, 3)", "runs no R"),
        ("y <- c(1, 2)\n-1", "line 2"),
        ("y <- 1:3-1", "line 1"),
        ("y <- c(1, 2", "line 1"),
        ("y <- 1:1e15", "would take about"),
        ("c(1, 2)", "not a data frame"),
    ],
)
def test_what_is_no_dump_is_refused_with_the_cause(dump, text, message):
    with pytest.raises(DataError, match=message):
        bind(VECTOR, dump(text))
