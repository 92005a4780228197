"""Defaults that a program states in comments: `real mu_scale; // @default 2.5 * sd(y)`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stanflow.arrays import Array
from stanflow.binding.data_block.expressions import evaluate
from stanflow.binding.table.columns import Column, label
from stanflow.errors import DataError, ProgramError
from stanflow.language import Source, parse_expression, to_stan, tree
from stanflow.language.walk import find
from stanflow.wording import listing, quoted, suggestion

_COMMENT = re.compile(r"[ \t;]*//[ \t]*@default[ \t]+(.+)")


def read_defaults(source: Source, program: tree.Program) -> dict[str, tree.Expr | str]:
    """Each default: an expression over earlier data, or a column's name in quotes."""
    defaults: dict[str, tree.Expr | str] = {}
    for declaration in program.data:
        if comment := _COMMENT.match(source.text, declaration.span.end):
            text = comment[1].strip()
            try:
                is_name = text.startswith('"')
                defaults[declaration.name] = text.strip('"') if is_name else parse_expression(text)
            except ProgramError as error:
                problem = f"cannot read the default of {declaration.name!r}."
                hint = "write a Stan expression after @default"
                raise ProgramError(source.render(declaration.span, problem, hint)) from error
    return defaults


def compute_default(
    name: str, rule: tree.Expr, data: Mapping[str, Any], labels: Sequence[str]
) -> tuple[Array, str]:
    """The value of a default, and its description. `labels` name its elements, if any do."""
    value = evaluate(rule, data)
    values = np.asarray(np.nan if value is None else value, dtype=float)
    named = values.shape == (len(labels),)
    is_spread = any(call.name in ("sd", "column_sds") for call in find(tree.Call, rule))
    if (bad := ~np.isfinite(values) | (is_spread & (values == 0))).any():
        why = f"Give {name}=VALUE."
        if is_spread and named:
            why = f"Leave out {quoted(np.array(labels)[bad].tolist())}: it is constant."
        elif is_spread:
            why = f"They do not vary, so give {name}=VALUE."
        raise DataError(f"cannot compute the default {name} = {to_stan(rule)} from the data. {why}")
    if isinstance(rule, tree.Literal):
        return values, f"default: {rule.text}"
    return values, f"default: {to_stan(rule)} = {_show(values, labels if named else ())}"


def by_label(
    name: str, given: Mapping[Any, Any], labels: Sequence[str], rest: Array | None
) -> tuple[Array, str]:
    """A vector from values given by label, and its description.

    `rest` holds the defaults of the elements that were left out.
    """
    if not labels:
        raise DataError(f"{name} is given by name, but its elements have no names. Give an array.")
    values = np.array(np.broadcast_to(np.nan if rest is None else rest, len(labels)))
    for key, value in given.items():
        if (key := label(key)) not in labels:
            hint = suggestion(key, labels) or f" It has {quoted(labels)}."
            raise DataError(f"{name} has no element {key!r}.{hint}")
        values[labels.index(key)] = Column.of(f"{name}[{key}]", value).numbers()
    if lacking := [key for key, value in zip(labels, values, strict=True) if np.isnan(value)]:
        raise DataError(f"{name} has no value for {quoted(lacking)}.")
    others = ", the rest by default" if len(given) < len(labels) else ""
    return values, f"given for {listing(given)}{others}: {_show(values, labels)}"


def _show(values: Array, labels: Sequence[str]) -> str:
    tags = [f" ({name})" for name in labels] or [""] * values.size
    return listing(f"{v:.4g}{tag}" for v, tag in zip(values.flat, tags, strict=True)) or "none"
