"""Work on a second core gives what the same work gives in one process."""

import os
import re
import subprocess
import sys

import pytest

import stanflow as sf

SCRIPT = """
import os
from stanflow import overlap
overlap.may_fork, me = True, os.getpid()
for work in (os.getpid, lambda: me if os.getpid() == me else os.abort()):
    with overlap.beside(work, {}) as result:
        print(result() == me)
"""
FIGURES = """
import stanflow as sf
from stanflow import overlap
from stanflow.report.style import image, styled
fit, seen = sf.Model("beta_binomial", engine="stanli").fit(), []
for overlap.may_fork in (True, False):
    figures = fit.report().figures
    with styled():
        seen.append({name: image(figure) for name, figure in figures.items()})
print(len(seen[0]) > 2, seen[0] == seen[1])
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_work_runs_in_a_copy_and_again_here_if_that_dies(tmp_path):
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True, cwd=tmp_path)
    assert printed.split() == ["False", "True"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_report_hands_out_the_figures_that_a_copy_drew(tmp_path):
    printed = subprocess.check_output([sys.executable, "-c", FIGURES], text=True, cwd=tmp_path)
    assert printed.split() == ["True", "True"]


def test_the_shell_draws_the_page_that_python_draws(tmp_path):
    command = ["run", "bike_regression", "--engine", "stanli", "-o", tmp_path]
    subprocess.run([sys.executable, "-m", "stanflow", *command], check=True)
    pages = (tmp_path / "report.html").read_text(), sf.load(tmp_path / "fit.nc").report().html
    shell, python = (re.findall(r"<img.*?>", page) for page in pages)
    assert len(shell) > 10
    assert shell == python
