"""What a finding offers for its fault: edits that stanc accepts, or a way that needs none."""

import re
from contextlib import suppress
from dataclasses import replace

from stanflow import engines, library
from stanflow.advice import faults
from stanflow.binding.formula.arithmetic import spell
from stanflow.binding.formula.vocabulary import read_factor
from stanflow.dialect import either
from stanflow.errors import StanflowError
from stanflow.findings import Finding
from stanflow.language.revision import Revision
from stanflow.problem import Problem

_SIBLINGS = {"dispersion": ("poisson", "negative_binomial"), "tails": ("normal", "student_t")}
_IN_A_FORMULA = {"square": "I(scale({})^2)", "cube": "I(scale({})^3)", "log": "log({})"}


def advised(problem: Problem, finding: Finding, fault: faults.Fault | None = None) -> Finding:
    """The finding with the best offer for its fault. Without one, it only names the fault."""
    if fault is not None:
        for offer in (_in_the_library, _in_a_formula, _as_edits):
            if offered := offer(problem, finding, fault):
                finding = offered
                break
    if not finding.line or (name := library.name_of(problem.source)) is None:
        return finding
    copy = either(
        python=f'`shutil.copy(stanflow.library.path("{name}"), ".")`',
        shell=f"`stanflow models {name} -o .`",
    )
    advice = f"{finding.advice} To edit this library program, copy it with {copy} and fit the copy."
    return replace(finding, advice=advice)


def _as_edits(problem: Problem, finding: Finding, fault: faults.Fault) -> Finding | None:
    from stanflow.advice.writing import revise  # a healthy report need not load the edits

    with suppress(faults.NoEditError, StanflowError):
        revision = Revision(problem.source)
        advice = revise(problem, revision, fault)
        engines.validate(revision.text)
        if edits := revision.edits():
            return replace(finding, advice=advice, edits=edits)
    return None


def _in_the_library(problem: Problem, finding: Finding, fault: faults.Fault) -> Finding | None:
    """Send the user of a library program to the one that has the right family."""
    if not isinstance(fault, faults.WrongFamily) or fault.lacks not in _SIBLINGS:
        return None
    name, (family, wider) = library.name_of(problem.source) or "", _SIBLINGS[fault.lacks]
    sibling = wider + name.removeprefix(family)
    if not name.startswith(family) or sibling not in library.names():
        return None
    called = either(python=f"`sf.models.{sibling}`", shell=f"`stanflow run {sibling}`")
    advice = f"Fit the same data with {called}."
    numbers = {**finding.numbers, "program": sibling}
    return replace(finding, advice=advice, numbers=numbers, line=None, file="")


def _in_a_formula(problem: Problem, finding: Finding, fault: faults.Fault) -> Finding | None:
    """Add a curve to the formula that makes the design matrix, where one does."""
    if not isinstance(fault, faults.MissedCurve) or fault.along.column is None:
        return None
    formula = problem.binding.feed(fault.along.variable).formula
    factors = [read_factor(text) for text, *more in (formula.terms if formula else ()) if not more]
    along = [spell(x) for x in factors if spell(x, backticks=False) == fault.along.title]
    if not along:
        return None
    x = re.sub(r"`([A-Za-z_]\w*)`", r"\1", along[0])
    added = " + ".join(_IN_A_FORMULA[term].format(x) for term in fault.terms)
    numbers = {**finding.numbers, "add_to_formula": added}
    advice = f"Add `+ {added}` to the formula."
    return replace(finding, advice=advice, numbers=numbers, line=None, file="")
