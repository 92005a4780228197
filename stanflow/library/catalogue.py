"""Where the programs of the library and their tables are, and what they are called."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from stanflow.errors import DataError, ProgramError
from stanflow.wording import closest

if TYPE_CHECKING:
    from stanflow.language import Source

_PACKAGE = Path(__file__).parents[1]
_ROOT = _PACKAGE if (_PACKAGE / "stan_models").is_dir() else _PACKAGE.parent  # wheel or checkout


def names() -> list[str]:
    """The library's programs."""
    return sorted(file.stem for file in (_ROOT / "stan_models").glob("*.stan"))


def path(name: str) -> Path:
    """The `.stan` file of a library program."""
    if name not in names():
        raise ProgramError(f"the library has no program {name!r}.{hint(name)}")
    return _ROOT / "stan_models" / f"{name}.stan"


def name_of(source: Source) -> str | None:
    """The library program that `source` is, if it is no copy that the user has."""
    name = source.name.removesuffix(".stan")
    if name not in names() or Path(source.name).is_file():
        return None
    return name if source.text == path(name).read_text(encoding="utf-8") else None


def description(name: str) -> str:
    """One line on what a library program models."""
    return path(name).read_text(encoding="utf-8").splitlines()[0].removeprefix("// ")


def data_path(file: str) -> Path:
    """One of the tables that come with stanflow, such as `bikes.csv`."""
    tables = sorted(table.name for table in (_ROOT / "data").glob("*.csv"))
    if file not in tables:
        raise DataError(f"stanflow has no table {file!r}. It has {', '.join(tables)}.")
    return _ROOT / "data" / file


def hint(name: str) -> str:
    """Sentences to append to the message that there is no such program."""
    for suffix in (".stan", ".txt"):  # Windows hides them
        if os.path.isfile(name + suffix):  # noqa: PTH113
            return f" Did you mean {name}{suffix}?"
    close = closest(Path(name).stem, names(), 3)
    guess = f" Did you mean {' or '.join(close)}?" if close else ""
    return f"{guess} `stanflow models` lists the library."
