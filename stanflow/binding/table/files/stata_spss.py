"""Reading Stata's .dta and SPSS's .sav, with their value labels and declared missing values."""

import struct
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from stanflow.binding.memory_limit import require_memory
from stanflow.binding.table.columns import label
from stanflow.binding.table.files.extras import import_extra
from stanflow.binding.table.files.value_labels import with_value_labels
from stanflow.binding.table.table import ReadOptions, Table, from_frame
from stanflow.errors import DataError

_LARGEST_STATA_CODE = 2_147_483_620  # Labels above it belong to the missing values . and .a to .z.


def read_stata(path: Path) -> Table:
    import pandas as pd

    require_memory(4 * path.stat().st_size, path)
    try:
        # pandas' own categoricals lose the codes, and the labels that no row has.
        with pd.read_stata(path, iterator=True, convert_categoricals=False) as reader:
            frame, sets = reader.read(), reader.value_labels()
            set_names = reader._lbllist  # Nothing public says which labels a column uses.
    except (ValueError, struct.error, StopIteration) as error:
        raise DataError(
            f"cannot read {path}: it is damaged, or not a Stata data file ({error})."
        ) from error
    labels = {
        key: {int(c): text for c, text in sets.get(name, {}).items() if c <= _LARGEST_STATA_CODE}
        for key, name in zip(frame.columns, set_names, strict=True)
    }
    return _labelled(frame, labels, path)


def read_spss(path: Path, options: ReadOptions) -> Table:
    pyreadstat = import_extra("pyreadstat", "spss", path)
    path.open("rb").close()  # The system says why a file cannot be opened; pyreadstat does not.
    source, encoding = str(path), options.get("encoding")
    try:
        _, meta = pyreadstat.read_sav(
            source, metadataonly=True, user_missing=True, encoding=encoding
        )
        require_memory(8 * (meta.number_rows or 0) * meta.number_columns, path)
        frame, _ = pyreadstat.read_sav(source, encoding=encoding)
    except pyreadstat.ReadstatError as error:
        raise DataError(f"cannot read {path} as an SPSS data file: {error}.") from error
    labels = {
        key: {
            code: text
            for code, text in texts.items()
            if not any(gap["lo"] <= code <= gap["hi"] for gap in meta.missing_ranges.get(key, ()))
        }
        for key, texts in meta.variable_value_labels.items()
    }
    return _labelled(frame, labels, path)


def _labelled(frame: Any, labels: Mapping[str, Mapping[Any, str]], path: Path) -> Table:
    if frame.empty:
        raise DataError(f"{path} has no rows.")
    values = {
        label(key): column
        if column.dtype.kind in "Mm"
        else with_value_labels(column, labels.get(key, {}))
        for key, column in frame.items()
    }
    return replace(from_frame(frame, str(path)), values=values)
