"""Which estimates a report shows, and with how many digits."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from stanflow.derive.syntax.flow import Flow
from stanflow.language.tree import Variable
from stanflow.report.pages.blocks import Table
from stanflow.wording import number, share

if TYPE_CHECKING:
    import pandas as pd

    from stanflow.problem import Problem

HEADLINE_ROWS = 8
MOST_ROWS = 60
EXTREMES = 10


def headline(problem: Problem, elements: pd.DataFrame) -> pd.DataFrame:
    """Choose at most eight rows: scalars, then short vectors, then the extremes of a long one."""
    effects = {n for p in problem.derivation.priors if not p.top_level for n in p.parameters}
    variables = by_variable(problem, elements)
    working = _working_parameters(problem, variables)
    order = sorted(
        variables,
        key=lambda name: (
            variables[name]["block"].iloc[0] == "generated" and len(variables[name]) > 1,
            name in working or (len(variables[name]) > 1 and name.endswith(("_raw", "_std"))),
            len(variables[name]) > 1 and name in effects,
            len(variables[name]) > 1,
        ),
    )
    chosen: dict[str, pd.DataFrame] = {}
    rows_left = HEADLINE_ROWS
    for name in order:
        rows = variables[name]
        if len(rows) <= rows_left or rows_left >= 2:
            chosen[name] = rows if len(rows) <= rows_left else ends(rows, rows_left // 2)
            rows_left -= len(chosen[name])
    places = [place for name in variables if name in chosen for place in chosen[name]["place"]]
    return elements.iloc[places]


def _working_parameters(problem: Problem, variables: dict[str, pd.DataFrame]) -> set[str]:
    """The parameters that a transformed parameter restates, as `sigma` does `log_sigma`."""
    flow = Flow(problem.program.transformed_parameters)
    parameters = {declaration.name for declaration in problem.program.parameters}
    working = set()
    for name in variables.keys() - parameters:
        match list(flow.sources(Variable(name)) & parameters):
            case [source] if len(variables.get(source, ())) == len(variables[name]):
                working.add(source)
    return working


def by_variable(problem: Problem, elements: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The rows of each variable, without constants and what is computed for every row of data."""
    numbered = elements.assign(place=np.arange(len(elements)))
    found = {}
    for name, rows in numbered[~numbered["constant"]].groupby("variable", sort=False):
        declaration = problem.declarations.get(name)
        by_row = declaration and problem.binding.rows in problem.binding.axes(declaration)
        if rows["block"].iloc[0] == "parameter" or not (by_row and len(rows) > MOST_ROWS // 2):
            found[str(name)] = rows
    return found


def ends(rows: pd.DataFrame, each: int) -> pd.DataFrame:
    """The highest and the lowest rows by their means, highest first."""
    ordered = rows.sort_values("mean", ascending=False, kind="stable")
    return ordered if len(rows) <= 2 * each else ordered.iloc[np.r_[:each, -each:0]]


def table(rows: pd.DataFrame, caption: str = "", *, full: bool = False) -> Table:
    """Tabulate estimates, each rounded at the first digit of its Monte Carlo error."""
    header = ["", "mean", "sd", "2.5%", "97.5%"]
    columns = ["mean", "sd", "eti_lower", "eti_upper"]
    if full:
        header += ["median", "HDI from", "HDI to", "MCSE"]
        columns += ["median", "hdi_lower", "hdi_upper", "mcse_mean"]
    errors = rows["mcse_mean"].where(rows["mcse_mean"] > 0, rows["sd"] / 30).tolist()
    cells = [list(map(_cell, rows[column].tolist(), errors)) for column in columns]
    if full and rows["r_hat"].notna().any():
        header += ["R-hat", "bulk ESS", "tail ESS"]
        for column, error in (("r_hat", 0.001), ("ess_bulk", 1), ("ess_tail", 1)):
            cells.append([_cell(value, error) for value in rows[column].tolist()])
    return Table(header, list(zip(rows.index.tolist(), *cells, strict=True)), caption)


def variables_table(variables: pd.DataFrame) -> Table:
    """A row for each variable, however many elements it has; the worst first if they are many."""
    if len(variables) > MOST_ROWS:
        variables = variables.sort_values("r_hat", ascending=False).head(MOST_ROWS)
    cells = [
        [v.Index, f"{v.elements:,}", _cell(v.r_hat, 0.001), _cell(v.ess, 1), share(v.failing)]
        for v in variables.itertuples()
    ]
    return Table(["variable", "elements", "worst R-hat", "lowest ESS", "share failing"], cells)


def _cell(value: float, error: float) -> str:
    return "–" if math.isnan(value) else number(value, error)
