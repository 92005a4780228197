"""Reading a folder's kept versions, and comparing each with an earlier one.

A run only copies its files. All that needs a fit opened is worked out here, and remembered.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from functools import lru_cache
from typing import Any

from filelock import FileLock

from stanflow.errors import DataError, EngineError, StanflowError
from stanflow.files import checksum, overwrite, stamp
from stanflow.findings import Finding, Verdict
from stanflow.fit import load
from stanflow.fit.comparing import compare
from stanflow.report import estimates
from stanflow.report.history import Difference, Entry, History, Summary
from stanflow.report.pages.blocks import Table
from stanflow.report.provenance import data_hash
from stanflow.storage.versions import FIT, RESULTS, Store, Version

type Record = dict[str, Any]


class Reader:
    """Reads one history. Its notes are dropped when `installation`, a checksum, is another."""

    def __init__(self, store: Store, installation: str) -> None:
        self._store, self._installation = store, installation
        self._file = store.path / "notes.json"
        self._load = lru_cache(maxsize=2)(load)
        self.versions = store.versions()
        self._keys = {v.number: f"{v.number}{stamp(v.path / FIT)}" for v in self.versions}
        self._notes: dict[str, Record] = {}
        with suppress(OSError, ValueError, LookupError, TypeError):
            notes = json.loads(self._file.read_bytes())[installation]
            present = set(self._keys.values())
            self._notes = {key: notes[key] for key in notes if {*key.split("|")} <= present}

    def history(self) -> History:
        entries = [self.entry(version) for version in self.versions]
        return History(self._store.folder, entries, self._store.limits)

    def entry(self, version: Version) -> Entry:
        try:
            summary = self._summary(version)
        except DataError as error:
            return Entry(version, None, f"This version cannot be read: {error}")
        return Entry(version, summary, self._difference(version, summary))

    def _difference(self, version: Version, summary: Summary) -> Difference | str:
        if not summary.ok:
            return "Not compared, because its computation failed its checks."
        if not summary.scored:
            why = summary.verdicts["prediction"].message
            return f"Not compared, because it has no reliable LOO score. {why}"
        earlier = [each for each in reversed(self.versions) if each.number < version.number]
        if not (baseline := next(filter(self._has_score, earlier), None)):
            which = "has a score that can be trusted" if earlier else "is kept"
            return f"Not compared, because no earlier version {which}."
        try:
            record = self._noted(self._compare, baseline, version)
        except (EngineError, DataError) as error:  # these may pass, so they are not noted
            return f"Not compared with version {baseline.number}: {error}"
        if "refusal" in record:
            return str(record["refusal"])
        return replace(Difference(**record), findings=list(map(_finding, record["findings"])))

    def _has_score(self, version: Version) -> bool:
        with suppress(DataError):
            return self._summary(version).scored
        return False

    def _summary(self, version: Version) -> Summary:
        record = self._noted(self._summarise, version)
        verdicts = {topic: _finding(found) for topic, found in record["verdicts"].items()}
        return replace(Summary(**record), verdicts=verdicts, estimates=Table(**record["estimates"]))

    def _summarise(self, version: Version) -> Record:
        for name in (FIT, RESULTS):
            if checksum(version.path / name) != version.checksums.get(name):
                raise DataError(f"{version.path / name} was changed or removed.")
        results = json.loads((version.path / RESULTS).read_bytes())
        fit = self._load(version.path / FIT)
        problem, made, sizes = fit.problem, results["provenance"], fit.tree["posterior"].sizes
        settings = {name: made[name] for name in ("method", "engine", "seed")}
        settings |= {f"{name}s": sizes[name] for name in ("chain", "draw") if name in sizes}
        rows = estimates.headline(problem, fit.diagnose().elements)
        summary = Summary(
            problem.source.text,
            {name: data_hash({name: value}) for name, value in problem.data.items()},
            {name: str(value) for name, value in (made.get("given", {}) | settings).items()},
            results["ok"],
            {topic: _finding(found) for topic, found in results["verdicts"].items()},
            estimates.table(rows),
            bool(results["ok"] and results["loo"]),
        )
        return asdict(summary)

    def _compare(self, baseline: Version, version: Version) -> Record:
        fits = {f"version {v.number}": self._load(v.path / FIT) for v in (baseline, version)}
        try:
            comparison = compare(fits, warn=False)
        except (EngineError, DataError):
            raise
        except StanflowError as error:
            return {"refusal": f"Not compared: {error}"}
        if comparison.ranking.unreliable or not comparison.ok:
            return {"refusal": f"Not compared. {comparison.findings[0].message}"}
        before, after = (comparison.table.loc[name] for name in fits)
        gap, se = float(after["elpd"] - before["elpd"]), float(max(after["dse"], before["dse"]))
        findings = [_finding(finding.to_dict()) for finding in comparison.findings]
        return asdict(Difference(baseline.number, gap, se, comparison.sentence, findings))

    def _noted(self, work: Callable[..., Record], *versions: Version) -> Record:
        key = "|".join(self._keys[version.number] for version in versions)
        if key not in self._notes:
            self._notes[key] = work(*versions)
            # A folder that cannot be written can still be read.
            with suppress(OSError), FileLock(self._file.with_suffix(".lock")):
                overwrite(self._file, json.dumps({self._installation: self._notes}))
        return self._notes[key]


def _finding(record: Mapping[str, Any]) -> Finding:
    """The words of a finding. Its line and its edits belong to a program that has moved on."""
    return Finding(record["check"], Verdict(record["verdict"]), record["message"])
