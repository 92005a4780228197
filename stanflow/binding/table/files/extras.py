"""Importing the optional libraries that only some file formats need."""

from importlib import import_module
from pathlib import Path
from typing import Any

from stanflow.errors import DataError


def import_extra(module: str, extra: str, path: Path) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise DataError(
            f"reading {path} needs the package {module}. To install it, run "
            f'pip install ".[{extra}]" in the folder that stanflow was installed from.'
        ) from error
