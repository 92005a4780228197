"""Stata's and SPSS's labelled codes serve as labels and as numbers, and never as wrong ones."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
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
BINARY = parse("""
data {
  int N;
  array[N] int<lower=0, upper=1> y;
}
""")
ORDINAL = parse("""
data {
  int N, K;
  array[N] int<lower=1, upper=K> y;
}
parameters {
  ordered[K - 1] c;
}
model {
  for (n in 1:N) {
    y[n] ~ ordered_logistic(0, c);
  }
}
""")
LEVELS = {1: "low", 2: "medium", 3: "high"}


@pytest.fixture(
    params=["survey.dta", "survey.sav", "survey_from_stata.rds", "survey_from_spss.rds"]
)
def survey(request):
    return SAMPLES / request.param


@pytest.fixture(params=["dta", "sav"])
def labelled(request, tmp_path):
    def write(codes, labels):
        frame, path = pd.DataFrame({"y": codes}), tmp_path / f"t.{request.param}"
        if request.param == "dta":
            frame.to_stata(path, write_index=False, value_labels={"y": labels})
        else:
            pyreadstat.write_sav(frame, path, variable_value_labels={"y": labels})
        return path

    return write


def test_no_and_yes_feed_their_codes(survey):
    for program in (BINARY, VECTOR):
        binding = bind(program, survey, {"y": "voted"})
        assert binding.data["y"].tolist() == [0, 1, 1, 0]
        assert "no = 0, yes = 1" in binding.described["y"]


def test_labels_name_the_columns_of_a_formula_in_the_order_of_their_codes(survey):
    binding = bind(
        parse("""
        data {
          int N, K;
          matrix[N, K] X;
        }
        """),
        survey,
        {"X": "~ region + trust"},
    )
    assert binding.labels["K"] == ("region=North", "region=East", "trust")
    assert binding.data["X"].tolist() == [[0, 1, 1], [0, 0, 2], [1, 0, 4], [0, 1, 5]]


def test_a_rating_with_labelled_ends_keeps_its_ranks(survey):
    data = bind(ORDINAL, survey, {"y": "trust"}).data
    assert (data["K"], data["y"].tolist()) == (5, [1, 2, 4, 5])


def test_a_declared_missing_value_is_no_rank_and_an_unused_label_is_one(survey):
    binding = bind(ORDINAL, survey, {"y": "answer"}, drop_missing=True)
    assert binding.labels["K"] == ("low", "medium", "high")
    assert binding.data["y"].tolist() == [3, 1, 3]
    assert read_table(survey, {}).column("answer").ordered


@pytest.mark.parametrize(
    ("column", "message", "kept"),
    [("income", "in row 2", [10, 30, 40]), ("age", "99 = 'Refused'", [30, 98, 45])],
)
def test_codes_for_no_answer_are_missing(survey, column, message, kept):
    with pytest.raises(DataError, match=message):
        bind(VECTOR, survey, {"y": column})
    assert bind(VECTOR, survey, {"y": column}, drop_missing=True).data["y"].tolist() == kept


def test_a_date_is_no_number(survey):
    with pytest.raises(DataError, match=r"'2024-01-30.*' is a date"):
        bind(VECTOR, survey, {"y": "day"})


@pytest.mark.parametrize(
    ("codes", "labels"),
    [
        ([1, 2, 1], {1: "yes", 2: "no"}),
        ([0, 1, 1], {1: "treated"}),
        ([0, 1, 1], {0: "refused", 1: "accepted"}),
        ([-1, 1, 1], {-1: "control", 1: "treated"}),
        ([-2, 0, 2], {-2: "worse", -1: "a bit worse", 0: "same", 1: "a bit better", 2: "better"}),
        ([0, 1, 7, 9, 10], {0: "left", 10: "right", 99: "don't know"}),
        ([1, 2, 8, 9], {1: "dislike", 9: "like"}),
        ([0, 15, 50, 85, 100], {0: "cold", 50: "neutral", 100: "warm"}),
        ([18, 40, 89], {89: "89 or older"}),
        ([0, 3, 5, 8], {0: "None", 8: "8 or more"}),
        ([30, 40, 50], {99: "refused"}),
        ([1, 2, 3], {1: "other", 2: "other", 3: "NA at first"}),
    ],
)
def test_points_of_a_scale_are_their_codes(labelled, codes, labels):
    assert bind(VECTOR, labelled(codes, labels)).data["y"].tolist() == codes


@pytest.mark.parametrize(
    ("codes", "labels"),
    [
        ([99, 30, 98], {99: "keine Angabe"}),
        ([99, 30, 98], {99: "99. keine Angabe"}),
        ([999, 30, 98], {999: "999 keine Angabe"}),
        ([0, 30, 98], {0: "trifft nicht zu"}),
        ([-1, 3, 2], LEVELS | {-1: "keine Angabe"}),
        ([8, 1, 2, 9], LEVELS | {8: "weiss nicht", 9: "verweigert"}),
        ([9, 2, 3, 4], {1: "nie", 5: "immer", 9: "verweigert"}),
        ([9, 0, 1], {0: "nein", 1: "ja", 9: "verweigert"}),
        ([4, 1, 2], LEVELS | {4: "Don't know"}),
        ([2, 1, 3], {1: "2010", 2: "2012", 3: "2016"}),
    ],
)
def test_a_code_that_may_be_no_quantity_is_refused_as_a_number(labelled, codes, labels):
    path = labelled(codes, labels)
    with pytest.raises(DataError, match="row 1") as refusal:
        bind(VECTOR, path)
    assert repr(labels[codes[0]]) in str(refusal.value)
    column = read_table(path, {}).column("y")
    assert column.labels()[0] == labels[codes[0]]
    assert not column.ordered


def test_a_scale_is_ordered_once_its_rows_without_an_answer_are_left_out(labelled):
    table = read_table(labelled([3, 9, 1], LEVELS | {8: "Don't know", 9: "Refused"}), {})
    assert table.column("y").categories == ("low", "medium", "high", "Refused")
    answered = table.without(np.array([2])).column("y")
    assert answered.ordered and answered.categories == ("low", "medium", "high")


def test_codes_with_one_label_stay_apart(labelled):
    column = read_table(labelled([1, 2, 3], {1: "oak", 2: "other", 3: "other"}), {}).column("y")
    assert column.categories == ("oak", "other (2)", "other (3)")


def test_labels_of_text_codes_state_no_order(tmp_path):
    frame, labels = pd.DataFrame({"y": ["m", "", "f", "x"]}), {"f": "female", "m": "male"}
    pyreadstat.write_sav(frame, tmp_path / "t.sav", variable_value_labels={"y": labels})
    column = read_table(tmp_path / "t.sav", {}).column("y")
    assert column.cells.tolist() == ["male", None, "female", "x"] and not column.ordered


def test_no_answer_is_a_missing_rank(labelled):
    path = labelled([3, 9, 1], LEVELS | {9: "Refused"})
    with pytest.raises(DataError, match="9 = 'Refused'"):
        bind(ORDINAL, path)
    data = bind(ORDINAL, path, drop_missing=True).data
    assert (data["K"], data["y"].tolist()) == (3, [3, 1])
