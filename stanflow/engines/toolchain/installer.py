"""Fetching conda-forge's packages. This runs in a worker, with an event loop of its own."""

import asyncio
from collections.abc import Coroutine, Sequence
from pathlib import Path
from typing import Any

from stanflow.engines.workers.serving import notify
from stanflow.errors import EngineError

_solved: list[Any] = []


class Reporter:
    """Tells the parent the share of the packages' bytes that has arrived."""

    def __init__(self, sizes: dict[str, int]) -> None:
        self.sizes = sizes
        self.names = list(sizes)
        self.arrived = dict.fromkeys(sizes, 0)
        self.percent = -1

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return self.names.index(package_name)

    def on_download_start(self, package: int) -> int:
        return package

    def on_download_progress(self, package: int, progress: int, total: int | None) -> None:
        self.arrived[self.names[package]] = progress
        percent = 100 * sum(self.arrived.values()) // sum(self.sizes.values())
        if percent != self.percent:
            self.percent = percent
            notify(percent / 100)

    def on_populate_cache_complete(self, package: int) -> None:
        self.on_download_progress(package, self.sizes[self.names[package]], None)

    def __getattr__(self, event: str) -> Any:
        return lambda *details: 0


def solve(specs: Sequence[str]) -> int:
    """Choose the packages for `install`, and return their size in bytes."""
    import rattler

    machine = rattler.VirtualPackage.detect()
    _solved[:] = _run(rattler.solve(["conda-forge"], specs, virtual_packages=machine))
    return sum(record.size or 0 for record in _solved)


def install(prefix: Path) -> list[str]:
    """Install the chosen packages, and return a line for each."""
    import rattler

    reporter: Any = Reporter({record.name.normalized: record.size or 1 for record in _solved})
    _run(rattler.install(_solved, prefix, show_progress=False, reporter=reporter))
    return [f"package {r.name.normalized} {r.version} {r.build}\n" for r in _solved]


def _run[T](work: Coroutine[Any, Any, T]) -> T:
    try:
        return asyncio.run(work)
    except Exception as error:
        raise EngineError(" ".join(str(error).split())[-400:].rstrip(".")) from None
