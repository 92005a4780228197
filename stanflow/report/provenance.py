"""A report's record of its data, priors, programs and settings, from which it can be repeated."""

import hashlib
import platform
import re
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np

import stanflow
from stanflow.derive.result import Prior
from stanflow.findings import Finding
from stanflow.problem import Problem
from stanflow.quantities.draws import info_of
from stanflow.report.analysis import Analysis
from stanflow.report.pages.blocks import Block, Code, Section, Table
from stanflow.wording import listed, number


def data_hash(data: Mapping[str, Any]) -> str:
    """SHA-256 of the names, shapes and values that Stan received."""
    digest = hashlib.sha256()

    def add(name: str, value: Any) -> None:
        if isinstance(value, Mapping):
            for key in sorted(value):
                add(f"{name}.{key}", value[key])
        elif isinstance(value, tuple | list) or np.asarray(value).dtype == object:
            for k, item in enumerate(value):
                add(f"{name}.{k}", item)
        else:
            array = np.asarray(value, "<c16" if np.iscomplexobj(value) else "<f8")
            digest.update(f"{name}{array.shape}".encode() + array.tobytes())

    add("", data)
    return digest.hexdigest()


def provenance(analysis: Analysis) -> dict[str, Any]:
    """The method, its settings, the seed, versions and the data's hash."""
    tree = analysis.tree
    info = info_of(tree) if tree is not None else {}
    libraries = {name: version(name) for name in ("stanli", "arviz-stats", "numpy")}
    versions = {"stanflow": stanflow.__version__, "python": platform.python_version(), **libraries}
    return {
        "method": "prior" if tree is None else tree.attrs["method"],
        "engine": analysis.problem.engine,
        "seed": analysis.seed,
        **info,
        "versions": versions | info.get("versions", {}),
        "data_sha256": data_hash(analysis.problem.data),
    }


def provenance_table(analysis: Analysis) -> Table:
    facts = provenance(analysis)
    if isinstance(rejections := facts.get("rejections"), Mapping):
        facts["rejections"] = sum(rejections.values()) or None
    rows = [[key.replace("_", " "), _words(value)] for key, value in facts.items()]
    return Table(["", ""], [row for row in rows if row[1]])


def data(problem: Problem) -> list[Block]:
    """Where each data variable came from. Settings left at their defaults are folded."""
    binding = problem.binding
    given: list[list[str]] = []
    defaults: list[list[str]] = []
    for name, value in problem.data.items():
        labels = binding.labels.get(name, ())
        shown = shown_value(value) + (f": {listed(labels, 6)}" if labels else "")
        rows = defaults if name in binding.defaulted and name not in binding.columns else given
        rows.append([name, binding.described.get(name, "given"), shown])
    header = ["variable", "source", "value"]
    blocks: list[Block] = [*binding.notes, Table(header, given) if given else "There are no data."]
    if defaults:
        blocks.append(Section("Settings left at their defaults", [Table(header, defaults)], True))
    return blocks


def settings(problem: Problem, prior: Prior) -> dict[str, str]:
    """The data that a prior names, each as `name = value`."""
    names = (name for name in re.findall(r"[A-Za-z]\w*", prior.text) if name in problem.data)
    return {name: f"{name} = {shown_value(problem.data[name])}" for name in names}


def priors_table(problem: Problem) -> Table:
    """Each prior statement, with the values of the settings that it names."""
    rows: list[list[object]] = [
        [prior.span.line, prior.text, "; ".join(settings(problem, prior).values())]
        for prior in problem.derivation.priors
    ]
    rows += [["–", f"{name} has no prior statement: flat", ""] for name in problem.derivation.flat]
    columns = 3 if any(row[2] for row in rows) else 2
    return Table(["line", "prior", "where"][:columns], [row[:columns] for row in rows])


def programs(analysis: Analysis) -> list[Block]:
    """The user's program, with the lines to blame marked, and what was derived from it."""
    problem = analysis.problem
    source = problem.source
    blamed = _blamed(analysis.problems)
    marked = frozenset(k for k, origin in enumerate(source.origins) if origin in blamed)
    derived: list[Block] = []
    for name, text in problem.derivation.programs().items():
        title = name.replace("_", " ")
        if isinstance(text, str):
            derived.append(Section(title, [Code(text)], folded=True))
        else:
            derived.append(f"No {title}: {text.reason}")
    return [
        Code(source.text, [line for _, line in source.origins], marked),
        Section("Stan code derived from it", derived, folded=True),
    ]


def _blamed(problems: list[Finding]) -> set[tuple[str, int | None]]:
    """The lines that edits change. A line that is only named counts if no edit answers for it."""
    named = {(finding.file, finding.line) for finding in problems}
    changed: set[tuple[str, int | None]] = set()
    for finding in problems:
        if edits := [e for e in finding.edits if e.old not in e.new.split("\n")]:
            named.discard((finding.file, finding.line))
            changed |= {(edit.file, edit.line) for edit in edits}
    return named | changed


def is_short(value: Any) -> bool:
    """Whether `shown_value` gives every number."""
    return (
        not isinstance(value, Mapping | tuple | list) and np.ndim(value) < 2 and np.size(value) <= 8
    )


def shown_value(value: Any) -> str:
    """A few numbers in full, or the shape and the range of many."""
    if isinstance(value, Mapping | tuple | list) or np.asarray(value).dtype.kind not in "biuf":
        return "(not shown)"
    array = np.asarray(value)
    if array.ndim == 0:
        return f"{value:,}" if array.dtype.kind != "f" else f"{value:,.6g}"
    if is_short(value):
        return ", ".join(number(each).replace(",", "") for each in array) or "empty"
    shape = " × ".join(f"{length:,}" for length in array.shape)
    span = f", from {number(array.min())} to {number(array.max())}" if array.size else ""
    if array.size and array.min() == array.max():
        span = f", all {number(array.min())}"
    return f"{shape} values{span}"


def _words(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key} {words}" for key, v in value.items() if (words := _words(v)))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return listed([_words(item) for item in value], 8)
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
