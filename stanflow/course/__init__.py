"""A first course in Bayesian statistics: examples to hand out, checked against reference values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stanflow.course.syllabus import NAMES, file_names, listing

if TYPE_CHECKING:
    from stanflow.course.runner import Course

__all__ = ["NAMES", "file_names", "listing", "run"]


def run(
    names: Sequence[str] | None = None, *, seed: int | None = None, engine: str = "cmdstan"
) -> Course:
    """Run the named examples, or all of them, on all local cores. Nothing is written."""
    from stanflow.course.runner import run_course

    return run_course(names, seed=seed, engine=engine)
