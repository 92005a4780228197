"""Whatever stanflow imports, it declares, so that each package has a lower bound that is tested."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent


def imported(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


@pytest.mark.slow
def test_every_imported_package_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    wanted = project["dependencies"] + [
        r for e in extras.keys() - {"dev", "test"} for r in extras[e]
    ]
    declared = {canonicalize_name(Requirement(text).name) for text in wanted}
    modules = {name for file in (ROOT / "stanflow").rglob("*.py") for name in imported(file)}
    # IPython is imported only inside a notebook, which brings its own.
    modules -= {*sys.stdlib_module_names, "stanflow", "IPython"}
    providers = packages_distributions()
    assert {
        m for m in modules if declared.isdisjoint(map(canonicalize_name, providers[m]))
    } == set()
