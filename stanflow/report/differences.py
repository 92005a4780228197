"""What tells models apart: their formulas and columns, their settings and their priors."""

from collections.abc import Callable, Iterator, Mapping

from stanflow.problem import Problem
from stanflow.report import provenance
from stanflow.report.pages.blocks import Block, Section, Table

type _Facts = Callable[[Problem], dict[str, str]]


def differences(problems: Mapping[str, Problem]) -> list[Block]:
    """A table of the data that differ, and one of the priors that do."""
    # A setting of a prior is shown with that prior.
    explained = {
        name
        for problem in problems.values()
        for prior in problem.derivation.priors
        for name in provenance.settings(problem, prior)
        if name not in problem.binding.columns
    }
    data = [row for row in _differing(problems, _data) if row[0] not in explained]
    priors = list(_differing(problems, _priors))
    tables = {
        "Formulas, columns and settings": Table(["variable", "model", "given as"], data),
        "Priors": Table(["parameter", "model", "prior"], priors),
    }
    return [Section(title, [table]) for title, table in tables.items() if table.rows]


def _differing(problems: Mapping[str, Problem], facts_of: _Facts) -> Iterator[tuple[str, str, str]]:
    """For each fact on which the models disagree, a row for each version, with who has it."""
    facts = {model: facts_of(problem) for model, problem in problems.items()}
    for subject in dict.fromkeys(subject for each in facts.values() for subject in each):
        versions: dict[str, list[str]] = {}
        for model, each in facts.items():
            versions.setdefault(each.get(subject, "(not in this model)"), []).append(model)
        if len(versions) > 1:
            for version, models in versions.items():
                yield subject, "; ".join(models), version


def _data(problem: Problem) -> dict[str, str]:
    """The formula or the column behind each variable, and the value of each other one.

    Sizes and defaults follow from the rest, and are left out.
    """
    binding = problem.binding
    declared = (problem.declarations[name] for name in problem.data if name in problem.declarations)
    sizes = {axis for declaration in declared for axis in binding.axes(declaration)}
    sizes.update(binding.indexes.values())
    facts = {}
    for name, value in problem.data.items():
        if name in binding.columns:
            facts[name] = binding.columns[name]
        elif name not in sizes and name not in binding.defaulted:
            facts[name] = provenance.shown_value(value)
            if not provenance.is_short(value):  # its range alone could hide a difference
                facts[name] += f" (hash {provenance.data_hash({name: value})[:6]})"
    return facts


def _priors(problem: Problem) -> dict[str, str]:
    """Each parameter's prior statements, with the values of their settings."""
    statements = {name: ["flat"] for name in problem.derivation.flat}
    for prior in problem.derivation.priors:
        where = "; ".join(provenance.settings(problem, prior).values())
        text = " ".join(prior.text.split()) + (f", where {where}" if where else "")
        statements.setdefault(", ".join(prior.parameters), []).append(text)
    return {name: "; ".join(texts) for name, texts in statements.items()}
