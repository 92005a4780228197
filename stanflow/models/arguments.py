"""The types of the wrappers' arguments, and the model that those arguments describe."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from stanflow.model import Model

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from pandas import DataFrame

type Table = DataFrame | Mapping[str, Any] | str | os.PathLike[str]
type Data = Table | Sequence[Table] | None
type Values = str | ArrayLike | None
"""The name of a column of `data`, or the values themselves."""
type ByCoefficient = ArrayLike | Mapping[str, float] | None


def library_model(name: str, arguments: Mapping[str, Any]) -> Model:
    """A library model from a wrapper's arguments, which are named as the program's data are."""
    given = {key: value for key, value in arguments.items() if value is not None}
    data, options = given.pop("data", None), given.pop("options")
    return Model(name, data, bind=given | dict(options.pop("bind", None) or {}), **options)
