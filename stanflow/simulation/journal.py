"""The finished trials of a calibration, on disk, so that an interrupted one resumes."""

import json
from contextlib import suppress
from dataclasses import asdict

from stanflow import __version__, directories
from stanflow.engines.columns import to_json
from stanflow.engines.toolchain.cache import MOVE_CACHE
from stanflow.engines.toolchain.discovery import digest
from stanflow.engines.workers.worker import explained
from stanflow.simulation.trial import Plan, Trial, TrialResult


class Journal:
    """One line of JSON for each trial, filed under a hash of everything that decides its ranks."""

    def __init__(self, plan: Plan) -> None:
        problem = plan.problem
        decided_by = {
            "version": __version__,
            "program": [problem.source.text, problem.chosen_outcomes, problem.engine],
            "data": problem.data,
            "method": [plan.method, dict(sorted(plan.settings.items()))],
            "quantities": [plan.varying, plan.likelihood],
        }
        folder = directories.cache("calibration")
        self._path = folder / f"{digest(to_json(decided_by).encode())}.jsonl"
        self._done: dict[str, TrialResult] = {}
        with explained(MOVE_CACHE), suppress(FileNotFoundError):
            folder.mkdir(parents=True, exist_ok=True)
            for line in self._path.read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a line that a crash cut short
                    key, fields = json.loads(line)
                    self._done[key] = TrialResult(**fields)

    def get(self, trial: Trial) -> TrialResult | None:
        return self._done.get(_key(trial))

    def add(self, trial: Trial, ranked: TrialResult) -> None:
        """Save a result, unless its fit could not run: the interruption may have caused that."""
        if not ranked.error:
            with explained(MOVE_CACHE), self._path.open("a", encoding="utf-8") as file:
                file.write("\n" + json.dumps([_key(trial), asdict(ranked)]))

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)


def _key(trial: Trial) -> str:
    return digest(to_json(asdict(trial)).encode())
