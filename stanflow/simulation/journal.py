"""Finished trials, on disk, so that an interrupted calibration or power analysis resumes."""

import json
from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from stanflow import __version__, directories
from stanflow.arrays import Array
from stanflow.engines.columns import to_json
from stanflow.engines.toolchain.cache import MOVE_CACHE
from stanflow.engines.toolchain.discovery import digest
from stanflow.engines.workers.worker import explained
from stanflow.simulation.trial import Plan, Trial, TrialResult

_MOST_VALUES = 250_000


class Journal:
    """One line of JSON for each trial, filed under a hash of everything that decides its result."""

    def __init__(self, plan: Plan) -> None:
        problem = plan.problem
        decided_by = {
            "version": __version__,
            "program": [problem.source.text, problem.chosen_outcomes, problem.engine],
            "data": problem.data,
            "method": [plan.method, dict(sorted(plan.settings.items()))],
            "quantities": [plan.run.__name__, plan.varying, plan.likelihood],
        }
        folder = directories.cache("calibration")
        self._path = folder / f"{digest(to_json(decided_by).encode())}.jsonl"
        self._done: dict[str, TrialResult] = {}
        with explained(MOVE_CACHE), suppress(FileNotFoundError):
            folder.mkdir(parents=True, exist_ok=True)
            for line in self._path.read_bytes().splitlines():
                with suppress(KeyError, ValueError, TypeError):  # a line that a crash cut short
                    key, fields = json.loads(line)
                    draws = {name: _unpack(*packed) for name, packed in fields["draws"].items()}
                    self._done[key] = TrialResult(**fields | {"draws": draws})

    def get(self, trial: Trial) -> TrialResult | None:
        return self._done.get(_key(trial))

    def add(self, trial: Trial, result: TrialResult) -> None:
        """Save a result, unless it is large, or an error that the interruption may have caused."""
        if not result.error and sum(v.size for v in result.draws.values()) <= _MOST_VALUES:
            with explained(MOVE_CACHE), self._path.open("a", encoding="utf-8") as file:
                file.write("\n" + json.dumps([_key(trial), vars(result)], default=_pack))

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)


def _pack(values: Array) -> Any:
    return b64encode(values.tobytes()).decode(), values.dtype.str, values.shape


def _unpack(text: str, kind: str, shape: list[int]) -> Array:
    return np.frombuffer(b64decode(text), kind).reshape(shape).copy()


def _key(trial: Trial) -> str:
    return digest(to_json(asdict(trial)).encode())
