"""A fit as one NetCDF file: ArviZ's groups, and a group `stanflow` that says what was fitted.

Nothing in the file is code that Python runs. Derivations are not stored; they are made again.
A checksum follows the NetCDF content in every format, where other readers ignore it. HDF5 sees no
byte until that holds: it does not notice a changed draw, and can crash or hang on a damaged file.
"""

import hashlib
import io
import json
import os
import re
import secrets
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np
import xarray as xr

from stanflow.binding import Binding
from stanflow.errors import DataError, StanflowError
from stanflow.language import Source
from stanflow.problem import Problem

FORMAT = 2
_GROUP = "stanflow"
_SEAL = re.compile(rb"\nsha256 [0-9a-f]{64}\n")
_SEAL_BYTES = 73


def save(problem: Problem, tree: xr.DataTree, path: str | os.PathLike[str]) -> None:
    """Write all of the file or none of it. Only an earlier fit or an empty file is replaced."""
    path = Path(path)
    record = {
        "name": problem.name,
        "file": problem.source.name,
        "origins": problem.source.origins,
        "engine": problem.engine,
        "outcomes": problem.chosen_outcomes,
    }
    texts = {
        "program": problem.source.text,
        "problem": json.dumps(record),
        "binding": problem.binding.to_json(),
    }
    whole = tree.copy()
    whole[_GROUP] = xr.Dataset(attrs={"format": FORMAT, **texts})
    # HDF5 does not recover from a failed write, so the disk is left to Python.
    buffer = io.BytesIO()
    _write_netcdf(whole, buffer)
    buffer.seek(0, os.SEEK_END)
    buffer.write(_seal(buffer.getvalue()))
    try:
        if path.exists() and not (path.is_file() and _replaceable(path)):
            raise StanflowError(
                f"{path} exists and is not a stanflow fit, or is a damaged one. "
                "Save under another name, or remove it."
            )
        write_atomically(path, buffer.getbuffer())
    except OSError as error:
        raise StanflowError(f"cannot save the fit as {path}: {error.strerror}.") from error


def load(path: str | os.PathLike[str]) -> tuple[Problem, xr.DataTree]:
    """Read what `save` wrote, wholly into memory. Raises DataError for anything else."""
    path = Path(path)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise DataError(f"cannot open the fit {path}: {error.strerror}.") from error
    return _read(content, path)


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    """Whatever interrupts this, `path` holds either its old content or all of the new."""
    path = path.resolve()
    draft = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            if path.exists():
                draft.chmod(path.stat().st_mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _write_netcdf(tree: xr.DataTree, buffer: io.BytesIO) -> None:
    """Write what `tree.to_netcdf` would, without its import of Dask, a fifth of a small run."""
    with h5netcdf.File(buffer, "w") as file:
        for node in tree.subtree:
            store = xr.backends.H5NetCDFStore(file, group=node.path, mode="w", lock=False)
            node.to_dataset(inherit=False).dump_to_store(store)


def _replaceable(path: Path) -> bool:
    """Whether the file is empty, or ends as only a fit does."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _SEAL_BYTES))
        ending = file.read()
    return not ending or _SEAL.fullmatch(ending) is not None


def _read(content: bytes, path: Path) -> tuple[Problem, xr.DataTree]:
    damaged = DataError(
        f"{path} is not a fit as stanflow saved it: it is damaged, edited or another kind of "
        "file. Copy it again from where it came, or run the fit again. A NetCDF file that was "
        "not saved by stanflow holds no program; open that with arviz.from_netcdf."
    )
    if not content.endswith(_seal(memoryview(content)[:-_SEAL_BYTES])):
        raise damaged
    try:
        with xr.open_dataset(io.BytesIO(content), engine="h5netcdf", group=_GROUP) as record:
            version = int(np.asarray(record.attrs["format"]).item())
        if version > FORMAT:
            raise DataError(
                f"{path} is in format {version}, and this stanflow reads formats up to {FORMAT}. "
                "Upgrade stanflow to open it."
            )
        with xr.open_datatree(io.BytesIO(content), engine="h5netcdf", decode_times=False) as stored:
            whole = stored.load()
        return _problem(whole[_GROUP].attrs), whole.drop_nodes(_GROUP)
    except (StanflowError, MemoryError):
        raise
    except Exception as error:  # HDF5's readers report damage with errors of every kind
        raise damaged from error


def _problem(texts: Mapping[Hashable, Any]) -> Problem:
    record = json.loads(texts["problem"])
    origins = tuple((file, line) for file, line in record["origins"])
    outcomes = None if record["outcomes"] is None else tuple(record["outcomes"])
    source = Source(texts["program"], record["file"], origins)
    problem = Problem(
        record["name"], source, Binding.from_json(texts["binding"]), record["engine"], outcomes
    )
    _ = problem.program  # a text that would make Stan read other files does not parse
    return problem


def _seal(content: bytes | memoryview) -> bytes:
    return b"\nsha256 %s\n" % hashlib.sha256(content).hexdigest().encode()
