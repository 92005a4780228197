"""Reading CmdStan's CSV files, whether stanflow or someone else ran it."""

import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched, islice
from pathlib import Path
from typing import Any

import numpy as np

from stanflow.arrays import Array
from stanflow.engines.columns import regroup, split
from stanflow.engines.outputs import is_part_of
from stanflow.engines.run import Run, sampler_stats
from stanflow.errors import DataError

_SETTING = re.compile(r"^#\s+(\w+) = (.*?)(?: ?\(Default\))?\s*$", re.MULTILINE)
_CELLS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Table:
    """One file: its settings (the first of each name), column names and complete rows."""

    settings: dict[str, str]
    names: list[str]
    rows: Array

    def column(self, name: str) -> Array:
        return self.rows[:, self.names.index(name)]


def read_table(path: Path) -> Table:
    """Read a file up to its last complete line."""
    head = _read_head(path)
    return replace(head, rows=np.concatenate([head.rows, *_blocks(path, len(head.names))]))


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8", errors="replace") as file:
        yield from (line for line in file if line.endswith("\n") and not line.isspace())


def _read_head(path: Path) -> Table:
    """A file's settings and column names, with none of its rows."""
    comments, names = [], []
    for line in _lines(path):
        if not line.startswith("#"):
            names = line.strip().split(",")
            break
        comments.append(line)
    settings = dict(reversed(_SETTING.findall("".join(comments))))
    return Table(settings, names, np.empty((0, len(names))))


def _blocks(path: Path, width: int) -> Iterator[Array]:
    """A file's rows, a few at a time: as text they take three times the memory."""
    rows = islice((line for line in _lines(path) if not line.startswith("#")), 1, None)
    for lines in batched(rows, 1 + _CELLS_AT_ONCE // max(width, 1)):
        try:
            yield _numbers(lines, width)
        except ValueError as error:
            raise DataError(f"{path} is damaged: {error}.") from None


def _numbers(lines: Sequence[str], width: int) -> Array:
    """Arrow reads 17 digits several times as fast as NumPy does, and as exactly."""
    import pyarrow.compute as arrow

    cells = arrow.split_pattern(list(lines), ",")
    if (cells.value_lengths().to_numpy() != width).any():
        raise ValueError(f"a row does not have the header's {width} values")
    numbers = arrow.ascii_trim_whitespace(cells.flatten()).cast("float64")
    return np.asarray(numbers.to_numpy()).reshape(-1, width)


def variables(names: Sequence[str], rows: Array) -> dict[str, Array]:
    """The program's variables in (..., columns), without the algorithm's own columns."""
    return _splitter(names)(rows)


def _splitter(names: Sequence[str]) -> Callable[[Array], dict[str, Array]]:
    """`variables` for many blocks of rows, with their column names read only once."""
    first = next((k for k, name in enumerate(names) if not name.endswith("__")), len(names))
    shapes, order = regroup(names[first:])
    return lambda rows: split(rows[..., first:][..., order], shapes)


def in_chain_order(paths: Iterable[Path]) -> list[Path]:
    """Sort the files of a run so that chain 10 comes after chain 9."""
    return sorted(paths, key=lambda path: (len(path.name), path.name))


def read_chains(paths: Sequence[Path], dropped: Collection[str] = ()) -> Run:
    """The draws after warm-up of a finished run of the sampler, one file for each chain.

    The rows go straight into an array for each variable that is not `dropped`.
    """
    heads = [_read_head(path) for path in paths]
    spans = [_after_warmup(head, path) for head, path in zip(heads, paths, strict=True)]
    first, draws = heads[0], len(spans[0])
    for head, span, path in zip(heads, spans, paths, strict=True):
        if not head.names:
            raise _incomplete(path, 0, span)
        same = all(head.settings.get(key) == first.settings.get(key) for key in ("model", "file"))
        if not same or head.names != first.names or len(span) != draws:
            raise DataError(
                f"{paths[0]} and {path} are not chains of one run: their programs, data files or "
                "lengths differ. Put each run in a folder of its own."
            )
    if 1 < len({head.settings.get("id") for head in heads}) < len(heads):
        raise DataError(f"{paths[0].parent} holds several runs. Put each in a folder of its own.")
    own = {name: k for k, name in enumerate(first.names) if name.endswith("__")}
    splitter = _splitter(first.names)

    def parts(rows: Array) -> dict[str, Array]:
        return splitter(rows) | {name: rows[:, k] for name, k in own.items()}

    values = {
        name: np.empty((len(paths), draws, *part.shape[1:]))
        for name, part in parts(first.rows).items()
        if not is_part_of(name, dropped)
    }
    for chain, (path, span) in enumerate(zip(paths, spans, strict=True)):
        for place, rows in _draws(path, len(first.names), span):
            for name, part in parts(rows).items():
                if name in values:
                    values[name][chain, place] = part
    columns = {name: values.pop(name) for name in own}
    stats = sampler_stats(columns) if np.any(columns.get("stepsize__", np.zeros(1)) > 0) else {}
    return Run(values, stats, _run_info(heads, draws))


def _after_warmup(head: Table, path: Path) -> range:
    """The rows that follow the warm-up, according to a file's settings."""
    settings = head.settings
    if settings.get("method") != "sample":
        raise DataError(f"{path} is not the output of CmdStan's sampler.")
    thin = int(settings.get("thin", 1))
    saved = settings.get("save_warmup") in ("1", "true") and settings.get("algorithm") == "hmc"
    skipped = math.ceil(int(settings.get("num_warmup", 0)) / thin) if saved else 0
    return range(skipped, skipped + math.ceil(int(settings.get("num_samples", 0)) / thin))


def _draws(path: Path, width: int, span: range) -> Iterator[tuple[slice, Array]]:
    """The rows in `span` by blocks, each with its place among them. The file must end with it."""
    read = 0
    for rows in _blocks(path, width):
        start, stop = max(read, span.start), min(read + len(rows), span.stop)
        if start < stop:
            yield slice(start - span.start, stop - span.start), rows[start - read : stop - read]
        read += len(rows)
    if read != span.stop or not span:
        raise _incomplete(path, read, span)


def _incomplete(path: Path, rows: int, span: range) -> DataError:
    return DataError(
        f"{path} is incomplete: it holds {rows} of {span.stop} draws. "
        "The chain was stopped, or the disk was full."
    )


def _run_info(tables: Sequence[Table], draws: int) -> dict[str, Any]:
    settings = tables[0].settings
    version = ".".join(settings.get(f"stan_version_{p}", "") for p in ("major", "minor", "patch"))
    figures = min(int(table.settings.get("sig_figs", -1)) for table in tables)
    headers = {
        "warmup": ("num_warmup", int),
        "thin": ("thin", int),
        "seed": ("seed", int),
        "adapt_delta": ("delta", float),
        "max_treedepth": ("max_depth", int),
        "metric": ("metric", str),
    }
    described = {n: kind(settings[key]) for n, (key, kind) in headers.items() if key in settings}
    return {
        "engine": "cmdstan",
        "versions": {"cmdstan": version},
        "settings": {"chains": len(tables), "draws": draws, **described},
        "sig_figs": 6 if figures < 0 else figures,
    }


def read_run(source: Any) -> Run:
    """A run made elsewhere: a cmdstanpy fit, a folder of its CSV files, or the files."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        in_folder = filter(_holds_draws, path.glob("*.csv"))
        paths = in_chain_order(in_folder) if path.is_dir() else [path]
    elif isinstance(files := getattr(source, "csv_files", source), list | tuple):
        paths = [Path(file) for file in files]
    else:
        raise DataError(
            f"cannot read draws from a {type(source).__name__}: give the result of "
            "cmdstanpy's `sample`, or a folder of CmdStan's CSV files."
        )
    if not paths:
        raise DataError(f"{source} holds no CSV file written by CmdStan's sampler.")
    try:
        return read_chains(paths)
    except OSError as error:
        raise DataError(f"cannot read {error.filename}: {error.strerror}.") from None


def _holds_draws(path: Path) -> bool:
    """Whether `path` is a chain, rather than data, a profile or a diagnostic file."""
    with path.open(encoding="utf-8", errors="replace") as file:
        top = file.read(8192)
    settings = dict(_SETTING.findall(top))
    diagnostic = Path(settings.get("diagnostic_file", "")).stem
    return settings.get("method") == "sample" and not (
        diagnostic and re.fullmatch(rf"{re.escape(diagnostic)}(_\d+)?", path.stem)
    )
