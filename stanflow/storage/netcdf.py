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
from collections.abc import Hashable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any, BinaryIO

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
_BYTES_AT_ONCE = 2**23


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
    try:
        if path.exists() and not (path.is_file() and _replaceable(path)):
            raise StanflowError(
                f"{path} exists and is not a stanflow fit, or is a damaged one. "
                "Save under another name, or remove it."
            )
        with _replacing(path) as file:
            _write_netcdf(whole, file)
            file.write(_seal(file, file.seek(0, os.SEEK_END)))
    except OSError as error:
        raise StanflowError(f"cannot save the fit as {path}: {error.strerror}.") from error


def load(path: str | os.PathLike[str]) -> tuple[Problem, xr.DataTree]:
    """Read what `save` wrote, wholly into memory. Raises DataError for anything else."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            return _read(file if file.seekable() else io.BytesIO(file.read()), path)
    except OSError as error:
        raise DataError(f"cannot open the fit {path}: {error.strerror}.") from error


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A file to fill. Whatever interrupts this, `path` holds its old content or all of the new."""
    path = path.resolve()
    draft = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("x+b") as file:
            if path.exists():
                draft.chmod(path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _write_netcdf(tree: xr.DataTree, file: BinaryIO) -> None:
    """Write what `tree.to_netcdf` would, without its import of Dask, a fifth of a small run.

    HDF5 does not recover from an error in a write, so it must meet none. The disk's errors are held
    back until it has finished, and it runs in a thread, which Ctrl-C does not interrupt.
    """

    def write() -> None:
        with h5netcdf.File(shielded, "w") as netcdf:
            for node in tree.subtree:
                store = xr.backends.H5NetCDFStore(netcdf, group=node.path, mode="w", lock=False)
                node.to_dataset(inherit=False).dump_to_store(store, writer=_BlockWriter())

    shielded = _ShieldedFile(file)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(write).result()
    if shielded.error:
        raise shielded.error


class _BlockWriter:
    """Writes xarray's large arrays in blocks, since h5py copies any that is not contiguous."""

    def add(self, source: Any, target: Any) -> None:
        if source.nbytes <= _BYTES_AT_ONCE or source.ndim < 2:
            target[...] = source
            return
        step = max(1, _BYTES_AT_ONCE // source[0, :1].nbytes)
        for chain, start in product(range(len(source)), range(0, source.shape[1], step)):
            target[chain, start : start + step] = source[chain, start : start + step]


class _ShieldedFile(io.RawIOBase):
    """A file whose writes never fail. From the first `error` on, it is a copy in memory."""

    def __init__(self, file: BinaryIO) -> None:
        self._file: BinaryIO = io.FileIO(file.fileno(), "r+", closefd=False)
        self.error: OSError | None = None

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        content = self._file.read(len(buffer))
        memoryview(buffer)[: len(content)] = content
        return len(content)

    def write(self, content: Any) -> int:
        rest = memoryview(content)
        while rest:
            try:
                rest = rest[self._file.write(rest) :]
            except OSError as error:
                self._move_to_memory(error)
        return len(content)

    def truncate(self, size: int | None = None) -> int:
        try:
            return self._file.truncate(size)
        except OSError as error:
            self._move_to_memory(error)
            return self._file.truncate(size)

    def _move_to_memory(self, error: OSError) -> None:
        place = self._file.tell()
        self._file.seek(0)
        self._file, self.error = io.BytesIO(self._file.read()), error
        self._file.seek(place)


def _replaceable(path: Path) -> bool:
    """Whether the file is empty, or ends as only a fit does."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _SEAL_BYTES))
        ending = file.read()
    return not ending or _SEAL.fullmatch(ending) is not None


def _read(file: BinaryIO, path: Path) -> tuple[Problem, xr.DataTree]:
    damaged = DataError(
        f"{path} is not a fit as stanflow saved it: it is damaged, edited or another kind of "
        "file. Copy it again from where it came, or run the fit again. A NetCDF file that was "
        "not saved by stanflow holds no program; open that with arviz.from_netcdf."
    )
    if _seal(file, max(0, file.seek(0, os.SEEK_END) - _SEAL_BYTES)) != file.read():
        raise damaged
    try:
        file.seek(0)
        with xr.open_dataset(file, engine="h5netcdf", group=_GROUP) as record:
            version = int(np.asarray(record.attrs["format"]).item())
        if version > FORMAT:
            raise DataError(
                f"{path} is in format {version}, and this stanflow reads formats up to {FORMAT}. "
                "Upgrade stanflow to open it."
            )
        file.seek(0)
        with xr.open_datatree(file, engine="h5netcdf", decode_times=False) as stored:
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


def _seal(file: BinaryIO, length: int) -> bytes:
    """The checksum of the first `length` bytes. The file is left just after them."""
    digest = hashlib.sha256()
    file.seek(0)
    for start in range(0, length, _BYTES_AT_ONCE):
        digest.update(file.read(min(_BYTES_AT_ONCE, length - start)))
    return b"\nsha256 %s\n" % digest.hexdigest().encode()
