"""What cannot fit is refused, under a cap on memory and on processor time."""

import os
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")

PROGRAM = """
data {
  int N;
  int K;
  int J;
  vector[N] y;
  matrix[N, K] X;
}
parameters {
  vector[J] a;
}
model {
  a ~ normal(0, 1);
  y ~ normal(a[1], 1);
}
"""
CAPPED = 'ulimit -v 3000000; ulimit -t 30; exec "$0" -m stanflow "$@"'


def sparse_file():
    with Path("t.csv").open("wb") as file:
        file.truncate(10**9)


def many_cells():
    Path("t.csv").write_text("y,x\n" + "1,2\n" * 20_000_000)


def many_labels():
    Path("t.csv").write_text("y,id\n" + "".join(f"1,p{i}\n" for i in range(20_000)))


def stray_cell():
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"], book.active["XFD1048576"] = "y", 1, " "
    book.save("t.xlsx")


@pytest.mark.parametrize(
    ("write", "line", "words"),
    [
        (None, "y=1,2 K=1 X=0 J=1 --draws 1000000000", "fewer draws"),
        (None, "y=1,2 K=1 X=0 J=1000000000", "`a` has 1,000,000,000 values"),
        (None, "y=1,2 K=1 X=0 J=1000000", "`a` has 1,000,000 values"),
        (None, "N=2000000000 y=1 K=1 X=0 J=1", "vector[N] y"),
        (sparse_file, "t.csv", "t.csv would take"),
        (many_cells, "t.csv", "40,000,002 cells"),
        (many_labels, "t.csv X=~id J=1", "Each label gets a column"),
        (stray_cell, "t.xlsx", "A1:XFD1048576"),
    ],
)
def test_what_cannot_fit_is_refused_with_its_size(tmp_path, monkeypatch, write, line, words):
    monkeypatch.chdir(tmp_path)
    Path("m.stan").write_text(PROGRAM)
    if write:
        write()
    done = subprocess.run(
        ["sh", "-c", CAPPED, sys.executable, "run", "m.stan", *line.split(), "--engine=stanli"],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2"},
        capture_output=True,
        text=True,
    )
    for table in Path().glob("t.*"):
        table.unlink()
    assert done.returncode == 2, done.stderr
    assert words in done.stderr
    assert "and there is 3.1 GB" in done.stderr
