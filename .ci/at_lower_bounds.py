"""Fail unless each of stanflow's dependencies is installed at exactly its lower bound.

A resolver silently takes a later release where the bound names none, or another package forbids it.
"""

import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = [group for name, group in project["optional-dependencies"].items() if name != "dev"]
untested = []
for group in (project["dependencies"], *extras):
    for requirement in map(Requirement, group):
        bounds = [Version(each.version) for each in requirement.specifier if each.operator == ">="]
        installed = Version(version(requirement.name))
        if bounds != [installed]:
            untested.append(f"{requirement}: the lowest that installs is {installed}")
if untested:
    sys.exit("\n".join(["Mend these lower bounds in pyproject.toml:", *untested]))
