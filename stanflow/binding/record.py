"""The result of binding: Stan data, with what is needed to label it and to code new rows."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from stanflow.arrays import Array
from stanflow.binding.data_block.declarations import size_names
from stanflow.binding.feeds import Feed
from stanflow.binding.formula import Formula
from stanflow.errors import DataError
from stanflow.language import tree

_REPEATED = "_bis"


@dataclass(frozen=True, eq=False)
class Binding:
    """Checked data for one program."""

    data: dict[str, Any] = field(default_factory=dict)
    """Each variable in its declared shape and type."""
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The labels of the elements along each size that has labels."""
    columns: dict[str, str] = field(default_factory=dict)
    """The user's column or formula behind a variable."""
    described: dict[str, str] = field(default_factory=dict)
    """Where each variable came from, in words."""
    rows: str | None = None
    """The size that counts the table's rows."""
    row_labels: tuple[str, ...] | None = None
    indexes: dict[str, str] = field(default_factory=dict)
    """The size that each index variable points into."""
    notes: tuple[str, ...] = ()
    defaulted: tuple[str, ...] = ()
    """The variables that took their default."""
    feeds: dict[str, Feed] = field(default_factory=dict)
    kept: dict[str, Array] = field(default_factory=dict)
    """The table's columns that the model reads and `data` does not show, as behind a formula."""
    absent: dict[str, str] = field(default_factory=dict)
    """The outcomes that were not given, as in a design, each with the column that it would have."""
    unfed: str = ""
    """The error for whatever needs the `absent` outcomes."""

    def require_outcomes(self) -> None:
        if self.absent:
            raise DataError(self.unfed)

    def axes(self, declaration: tree.Declaration) -> tuple[str, ...]:
        """Dimension names for a declared variable: `N`, `K`, `K_bis` or `name_dim_0`."""
        axes: list[str] = []
        for k, size in enumerate(size_names(declaration.type)):
            axis = size or f"{declaration.name}_dim_{k}"
            while axis in (*axes, "chain", "draw", "sample"):
                axis += _REPEATED
            axes.append(axis)
        return tuple(axes)

    def coordinates(self, dim: str, length: int) -> Array:
        """The labels along a dimension, or Stan's numbers from 1."""
        dim = dim.removesuffix("__")
        while dim.endswith(_REPEATED) and dim not in self.data:
            dim = dim.removesuffix(_REPEATED)
        labels = self.labels.get(dim, ())
        return np.array(labels) if labels and len(labels) == length else np.arange(1, length + 1)

    def feed(self, name: str) -> Feed:
        """How a variable was filled. The feed is empty if no column or value was given for it."""
        return self.feeds.get(name, Feed())

    def with_data(self, **values: Any) -> Binding:
        """A copy with some values replaced, unchecked."""
        return replace(self, data=self.data | values)

    def to_json(self) -> str:
        arrays = {
            name: {"shape": value.shape, "type": value.dtype.name, "cells": value.ravel().tolist()}
            for name, value in self.data.items()
            if isinstance(value, np.ndarray)
        }
        fields = asdict(replace(self, data=self.data | dict.fromkeys(arrays)))
        return json.dumps(fields | {"arrays": arrays}, default=lambda value: value.tolist())

    @classmethod
    def from_json(cls, text: str) -> Binding:
        fields = json.loads(text)
        for name, array in fields.pop("arrays").items():
            fields["data"][name] = np.array(array["cells"], array["type"]).reshape(array["shape"])
        fields["labels"] = _tuples(fields["labels"])
        fields["kept"] = {name: np.array(cells) for name, cells in fields.get("kept", {}).items()}
        for name, feed in fields["feeds"].items():
            feed["formula"] = feed["formula"] and Formula(**feed["formula"])
            note = feed["formula"] and feed["formula"].misreading()
            if note and note not in fields["notes"]:
                fields["notes"].append(note)
            fields["feeds"][name] = Feed(**_tuples(feed))
        return cls(**_tuples(fields))


def _tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(v) if isinstance(v, list) else v for key, v in fields.items()}
