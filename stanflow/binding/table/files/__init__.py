"""Reading a file into a `Table`, with one reader for each format."""

from pathlib import Path

from stanflow.binding.memory_limit import require_memory
from stanflow.binding.table.files.delimited import read_delimited
from stanflow.binding.table.files.r_dump import read_r_dump
from stanflow.binding.table.files.r_saved import read_r_saved
from stanflow.binding.table.files.stan_json import read_json
from stanflow.binding.table.files.stata_spss import read_spss, read_stata
from stanflow.binding.table.files.workbook import read_workbook
from stanflow.binding.table.table import ReadOptions, Table, from_frame
from stanflow.errors import DataError

__all__ = ["read_file"]


def read_file(path: Path, options: ReadOptions) -> Table:
    """Read a file as its suffix says. Any other suffix means delimited text."""
    try:
        match path.suffix.lower():
            case ".xlsx" | ".xlsm":
                return read_workbook(path, options)
            case ".parquet" | ".pq":
                return _read_parquet(path)
            case ".rds" | ".rdata" | ".rda":
                return read_r_saved(path, options)
            case ".dta":
                return read_stata(path)
            case ".sav" | ".zsav":
                return read_spss(path, options)
            case ".json":
                return read_json(_text(path, options), str(path))
            case ".r" | ".rdump":
                return read_r_dump(_text(path, options), str(path), options)
            case ".xls" | ".ods" | ".numbers" | ".sas7bdat" | ".gz" | ".zip" as kind:
                raise DataError(
                    f"{path}: cannot read {kind} files. Save it as CSV, xlsx, Parquet or JSON."
                )
            case _:
                return read_delimited(_text(path, options), str(path), options)
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror or error}.") from error
    except RecursionError:
        raise DataError(f"{path} nests its values too deeply to be Stan data.") from None
    except (ValueError, LookupError, SyntaxError) as error:
        raise DataError(f"cannot read {path}: {error}") from error


def _text(path: Path, options: ReadOptions) -> str:
    require_memory(4 * path.stat().st_size, path)
    try:
        text = path.read_text(encoding=options.get("encoding") or "utf-8").removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{path}, line {line}: the text is not in the {error.encoding} encoding. Save it as "
            "UTF-8, or name its encoding (--encoding): Excel on Windows writes "
            "encoding='cp1252', or 'utf-16' for Unicode text."
        ) from error
    if not text.strip():
        raise DataError(f"{path} is empty.")
    return text


def _read_parquet(path: Path) -> Table:
    import pandas as pd
    from pyarrow.dataset import dataset

    stored = dataset(path.resolve(strict=True))
    require_memory(8 * stored.count_rows() * len(stored.schema), path)
    return from_frame(pd.read_parquet(path), str(path))
