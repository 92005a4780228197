"""Ticks and names, as figures and tables write them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from stanflow.report.figures.drawing import ticks
from stanflow.report.pages.blocks import Table
from stanflow.report.terminal import plain
from stanflow.report.text import distinct, wrapped


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0, 0.5, 1], ["0.0", "0.5", "1.0"]),
        ([-5e-5, 0, 5e-5], ["−5e−5", "0", "5e−5"]),
        ([1e7, 1.25e7, 1.5e7], ["10.0M", "12.5M", "15.0M"]),
        ([1e9, 1e9 + 0.02], ["1,000,000,000.00", "1,000,000,000.02"]),
        ([1e200, 2e200], ["1e200", "2e200"]),
    ],
)
def test_each_tick_holds_its_whole_value(values, expected):
    assert ticks.labels(values) == expected


@given(st.lists(st.text("ab 病", max_size=4), unique=True), st.integers(8, 60))
def test_names_that_differ_only_in_the_middle_stay_distinct(middles, cells):
    names = [f"{'University Hospital ' * 3}{middle}{' of Surgery' * 4}" for middle in middles]
    assert len(set(distinct(names, cells))) == len(names)


def test_the_terminal_tells_long_names_apart():
    names = [f"theta[University Hospital of the {town} Region, Cardiac Surgery]" for town in "NS"]
    _, north, south = plain(Table(["", "mean"], [[name, "1"] for name in names])).split("\n")
    assert "N Region" in north and "S Region" in south


def test_wrapping_breaks_between_words_and_cuts_only_the_last_line():
    assert wrapped("mean of dose_since_admission", 20) == ["mean of dose_since_", "admission"]
    first, last = wrapped("病院" * 30, 20, 2)
    assert first == "病院" * 5
    assert cell_len(last) <= 20 and "…" in last
