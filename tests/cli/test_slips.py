"""A newcomer's slips get a message that points at the cause, and advice that works."""

import re
import shlex
from pathlib import Path

import pytest

from stanflow.cli import main

PROGRAM = """
data { int N; array[N] int<lower=0, upper=1> y; }
parameters { real<lower=0, upper=1> p; }
model { y ~ bernoulli(p); }
"""
FILES = {
    "m.stan": PROGRAM,
    "maybe.csv": "y\nYes\nNo\nMaybe\n",
    "fate.csv": "y\ndied\nlived\n",
    "headers.csv": "A,B\nx,y\n1,0\n",
    "text.xlsx": "y\n1\n",
    "deep.json": "[" * 100_000,
    "empty.json": "\n",
}


@pytest.fixture
def explain(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)

    def run(line):
        with pytest.raises(SystemExit) as ending:
            main(["explain", *shlex.split(line)])
        return ending.value.code, capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("maybe.csv m.stan", "program first"),
        ("m maybe.csv", "Did you mean m.stan?"),
        ("m.stan 1,0", "NAME=1,0"),
        ("m.stan maybe.csv", "row 3 (line 4): 'Maybe' is neither"),
        ("m.stan headers.csv", "--skip-rows"),
        ("m.stan text.xlsx", "not a workbook"),
        ("m.stan deep.json", "too deeply"),
        ("m.stan empty.json", "is empty"),
    ],
)
def test_the_cause_is_named(explain, line, words):
    code, message = explain(line)
    assert code == 2
    assert words in message


def test_advice_on_labels_can_be_pasted_into_a_shell(explain):
    advice = re.search(r'write (".*")', explain("m.stan fate.csv")[1])[1]
    assert explain(f"m.stan fate.csv {advice.replace('label', 'died')}") == (0, "")
