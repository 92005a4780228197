"""Install conda-forge packages: `python installer.py PREFIX SPEC...`.

It runs as a process of its own, which can be ended at any moment and needs no event loop from
its parent. It prints `progress SHARE` as it goes, and `package NAME VERSION BUILD` at the end.
"""

import asyncio
import os
import sys
from typing import Any

import rattler


class Reporter:
    """Prints the share of the packages' bytes that has arrived."""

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
            os.write(1, f"progress {percent / 100}\n".encode())  # whole, from any thread

    def on_populate_cache_complete(self, package: int) -> None:
        self.on_download_progress(package, self.sizes[self.names[package]], None)

    def __getattr__(self, event: str) -> Any:
        return lambda *details: 0


async def install(prefix: str, specs: list[str]) -> None:
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
    reporter: Any = Reporter({record.name.normalized: record.size or 1 for record in records})
    await rattler.install(records, prefix, show_progress=False, reporter=reporter)
    for record in records:
        print("package", record.name.normalized, record.version, record.build)


if __name__ == "__main__":
    status = 0
    try:
        asyncio.run(install(sys.argv[1], sys.argv[2:]))
    except Exception as error:
        print(error)
        status = 1
    sys.stdout.flush()
    os._exit(status)  # rattler's threads can crash an interpreter that is shutting down
