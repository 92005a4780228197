"""The Python examples in the README and the manual run as written."""

import doctest
import re
import runpy
from importlib import import_module
from pathlib import Path

import pytest

import stanflow as sf

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SCRIPT = runpy.run_path(ROOT / "docs/figures.py")
blocks, run_examples = SCRIPT["blocks"], SCRIPT["run_examples"]


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_examples_run(page, tmp_path):
    assert run_examples(page, tmp_path).keys() > {"__builtins__"}


def test_the_tutorials_program_is_the_readmes():
    assert blocks(ROOT / "docs/tutorial.md", "stan") == blocks(PAGES[0], "stan")


FIT = [f"fit.{name}" for name in ("fit", "predictions", "scores", "answers", "comparing")]


@pytest.mark.parametrize("module", [*FIT, "model", "conjugate"])
def test_the_examples_in_docstrings_give_what_they_show(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    model = sf.Model("bike_regression", engine="stanli")
    names = {"sf": sf, "model": model, "fit": model.fit()}
    result = doctest.testmod(import_module(f"stanflow.{module}"), globs=names)
    assert result.attempted and not result.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    pages = (ROOT / "docs").glob("*.md")
    assert [page.name for page in pages if f"docs/{page.name}" not in readme] == []
