"""From a path or a library name to a program, and to the binding of its data and formula."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stanflow.errors import DataError, ProgramError
from stanflow.library.catalogue import data_path, hint, names, path

if TYPE_CHECKING:
    from stanflow.binding import Binding
    from stanflow.language import Source
    from stanflow.language.tree import Program

# Each program's example: its table, its entries of `bind`, and the prior settings for those data.
_EXAMPLES: dict[str, tuple[str | None, dict[str, Any], dict[str, Any]]] = {
    "beta_binomial": (None, {"Y": 9, "n": 10}, {}),
    "gamma_poisson": (None, {"Y": [2, 8]}, {"lambda_shape": 3, "lambda_rate": 1}),
    "bike_regression": ("bikes.csv", {}, {}),
    "normal": ("newcomb.csv", {"y": "time"}, {}),
    "normal_means": ("eight_schools.csv", {}, {}),
    "hierarchical_normal": ("coagulation.csv", {"y": "time", "group": "diet"}, {}),
    "gaussian_mixture": ("faithful.csv", {"y": "waiting"}, {}),
}


def resolve(program: str | os.PathLike[str] | Source) -> tuple[Source, Callable[..., Binding]]:
    """The source of a file or a library name, and the function that binds data to it."""
    from stanflow.language import Source

    if isinstance(program, Source):
        return program, partial(_bind, program, None)
    name = os.fspath(program)
    if "{" in name and ";" in name:
        raise ProgramError("this is Stan source, not a path. Use Model.from_code(text, ...).")
    file = Path(name).expanduser()
    tables = ".csv .tsv .xlsx .parquet .json .r .rdump .rds .rdata .rda .dta .sav"
    if file.suffix.lower() in tables.split():
        raise ProgramError(f"{name} looks like data. Give the program first, then its data.")
    if name in names() and not file.is_file():
        source = Source.from_code(path(name).read_text(encoding="utf-8"), name=f"{name}.stan")
        return source, partial(_bind, source, name)
    if not os.path.exists(file):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        raise ProgramError(f"{name} is neither a file nor a program in the library.{hint(name)}")
    return resolve(Source.from_file(file if name.startswith("~") else program))


def _bind(
    source: Source,
    name: str | None,
    program: Program,
    data: Any = None,
    bind: Mapping[str, Any] | None = None,
    **reading: Any,
) -> Binding:
    """Bind data to a program, with its stated defaults and, in the library, its example and
    formula.
    """
    from dataclasses import replace

    from stanflow import binding
    from stanflow.binding.formula import column_or_formula
    from stanflow.binding.table.reading import read_table

    if bind is not None and not isinstance(bind, Mapping):
        raise DataError("bind must map data variables to values, as in bind={'Y': 'rides'}.")
    given = dict(bind or {})
    defaults = binding.read_defaults(source, program)
    declared = {declaration.name for declaration in program.data}
    notes: tuple[str, ...] = ()
    if data is None and name in _EXAMPLES:
        table, columns, settings = _EXAMPLES[name]
        # Any observations of the user's own, even one, replace the whole example.
        values = {key for key in given if not (table and isinstance(given[key], str))}
        if not any(isinstance(defaults.get(key, ""), str) for key in values & declared):
            data = table and data_path(table)
            given, defaults = columns | given, defaults | settings
            notes = (f"No data were given, so {name} uses its own{f': {table}' if table else ''}.",)
    if name is not None and name.endswith("_regression") and "group" in given:
        other = name.replace("_regression", "_multilevel")
        if other in names():
            raise DataError(f"{name} has no groups. For a varying intercept, use {other}.")
    if name and name.endswith("_multilevel") and "slopes" in given:
        raise DataError(f"in {name}, only the intercept varies. See varying_slopes.")

    def is_column(text: str) -> bool:
        options: Any = {key: value for key, value in reading.items() if key != "drop_missing"}
        return read_table(data, options).find(text) is not None

    if "formula" in given and "formula" not in declared and {"X", "y", "X_center"} <= declared:
        given = _regression(given.pop("formula"), is_column) | given
        if {"Z", "Z_center"} <= declared and "Z" not in given:
            given["Z"] = _varying(given.pop("slopes", None), given["X"])
    if "offset" in given and "eta_offset" in declared:
        if "eta_offset" in given:
            raise DataError("offset and eta_offset are the same thing. Give only one.")
        offset = given.pop("offset")
        is_text = isinstance(offset, str)
        given["eta_offset"] = column_or_formula(offset, is_column) if is_text else offset
    bound = binding.bind(program, data, given, defaults=defaults, **reading)
    return replace(bound, notes=notes + bound.notes)


def _regression(formula: str, is_column: Callable[[str], bool]) -> dict[str, Any]:
    """`y ~ a + b` as entries of `bind`, for a program that has an intercept of its own."""
    from stanflow.binding.formula import Formula, column_or_formula

    outcome, tilde, predictors = (part.strip() for part in str(formula).partition("~"))
    if not (outcome and tilde and predictors):
        raise DataError(f"cannot read the formula {formula!r}. Write it as 'outcome ~ a + b'.")
    y, parsed = column_or_formula(outcome, is_column), Formula.parse(predictors)
    if not parsed.contrasts:
        raise DataError(
            f"the formula {formula!r} removes the intercept, which the library's regressions "
            "always have. Copy the program with `stanflow models` and edit it."
        )
    outcome_terms = Formula.parse(y if y.startswith("~") else f"`{y.strip('`')}`").terms
    if any(term in parsed.terms for term in outcome_terms):
        raise DataError(f"the formula {formula!r} has its outcome among its predictors.")
    if not parsed.terms:
        return {"y": y, "K": 0, "X": 0}
    return {"y": y, "X": f"~{parsed.predictors() if parsed.ones else predictors}"}


def _varying(slopes: str | None, predictors: Any) -> str:
    """The formula of what varies by group: the intercept, and `slopes` or else all `predictors`."""
    from stanflow.binding.formula import Formula

    common = Formula.parse(predictors if isinstance(predictors, str) else "1")
    varying = common if slopes is None else Formula.parse(str(slopes))
    if not varying.terms:
        raise DataError("no slope would vary. For a varying intercept, use normal_multilevel.")
    if not varying.contrasts:
        raise DataError(f"slopes={slopes!r} removes the intercept, which always varies.")
    if not set(map(frozenset, varying.terms)) <= set(map(frozenset, common.terms)):
        raise DataError(
            f"slopes={slopes!r} has a term that the formula lacks, so its mean slope would be "
            "fixed at 0. Write it in the formula too."
        )
    return f"~1 + {varying.predictors()}"
