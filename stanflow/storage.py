"""A fit as one NetCDF file: ArviZ's groups, and a group `stanflow` that says what was fitted.

Nothing in the file is code that Python runs. Derivations are not stored; they are made again.
"""

import hashlib
import io
import json
import os
import secrets
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from stanflow.binding import Binding
from stanflow.errors import DataError, StanflowError
from stanflow.language import Source
from stanflow.problem import Problem

FORMAT = 1
_GROUP = "stanflow"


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
    whole[_GROUP] = xr.Dataset(attrs={"format": FORMAT, "sha256": _digest(tree, texts), **texts})
    # HDF5 does not recover from a failed write, so the disk is left to Python.
    buffer: Any = io.BytesIO()
    whole.to_netcdf(buffer, engine="h5netcdf")
    try:
        if path.exists() and not (path.is_file() and _replaceable(path)):
            raise StanflowError(
                f"{path} exists and is not a stanflow fit. Save under another name, or remove it."
            )
        write_atomically(path, buffer.getbuffer())
    except OSError as error:
        raise StanflowError(f"cannot save the fit as {path}: {error.strerror}.") from error


def load(path: str | os.PathLike[str]) -> tuple[Problem, xr.DataTree]:
    """Read what `save` wrote, wholly into memory. Raises DataError for anything else."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            return _read(file, path)
    except OSError as error:
        raise DataError(f"cannot open the fit {path}: {error.strerror}.") from error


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


def _replaceable(path: Path) -> bool:
    if not h5py.is_hdf5(path):
        return path.stat().st_size == 0
    try:
        with h5py.File(path, locking=False) as file:
            return _GROUP in file
    except OSError:
        return False


def _read(file: io.BufferedReader, path: Path) -> tuple[Problem, xr.DataTree]:
    damaged = DataError(
        f"{path} is not a fit as stanflow saved it: it is damaged, edited or another kind of "
        "file. Copy it again from where it came, or run the fit again."
    )
    try:
        with h5py.File(file) as opened:
            if _GROUP not in opened:
                raise DataError(
                    f"{path} was not saved by stanflow, so it holds no program. "
                    "Open it with arviz.from_netcdf."
                )
            version = int(np.asarray(opened[_GROUP].attrs["format"]).item())
        if version > FORMAT:
            raise DataError(
                f"{path} is in format {version}, and this stanflow reads formats up to {FORMAT}. "
                "Upgrade stanflow to open it."
            )
        with xr.open_datatree(file, engine="h5netcdf", decode_times=False) as stored:
            whole = stored.load()
        tree, attrs = whole.drop_nodes(_GROUP), whole[_GROUP].attrs
        texts = {key: attrs[key] for key in ("program", "problem", "binding")}
        if _digest(tree, texts) != attrs["sha256"]:
            raise damaged
        return _problem(texts), tree
    except (StanflowError, MemoryError):
        raise
    except Exception as error:  # HDF5's readers report damage with errors of every kind
        raise damaged from error


def _problem(texts: dict[str, str]) -> Problem:
    record = json.loads(texts["problem"])
    origins = tuple((file, line) for file, line in record["origins"])
    outcomes = None if record["outcomes"] is None else tuple(record["outcomes"])
    source = Source(texts["program"], record["file"], origins)
    problem = Problem(
        record["name"], source, Binding.from_json(texts["binding"]), record["engine"], outcomes
    )
    _ = problem.program  # a text that would make Stan read other files does not parse
    return problem


def _digest(tree: xr.DataTree, texts: dict[str, str]) -> str:
    """A checksum of the values themselves, whatever their layout in the file."""
    about = {str(key): str(value) for key, value in tree.attrs.items()} | texts
    digest = hashlib.sha256(json.dumps(about, sort_keys=True).encode())
    for group in sorted(tree.subtree, key=lambda node: node.path):
        variables = group.to_dataset(inherit=False).variables
        for name in sorted(variables, key=str):
            values = variables[name].values
            digest.update(json.dumps([group.path, name, variables[name].dims]).encode())
            if values.dtype.kind in "biuf":
                digest.update(np.ascontiguousarray(values, "<f8").tobytes())
            else:
                digest.update(json.dumps(values.astype(str).tolist()).encode())
    return digest.hexdigest()
