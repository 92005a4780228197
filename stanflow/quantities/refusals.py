"""Refusals as errors that show the line of the user's program."""

from collections.abc import Iterator
from contextlib import contextmanager

from stanflow.derive.result import Outcome, Refusal, RefusedError
from stanflow.problem import Problem


def cannot(problem: Problem, action: str, outcome: Outcome, why: str, remedy: str) -> Exception:
    """The error "cannot <action> '<outcome>': <why>", followed by the remedy."""
    return problem.error(Refusal(outcome.span, f"cannot {action} '{outcome.name}': {why}", remedy))


@contextmanager
def shown_in(problem: Problem) -> Iterator[None]:
    """Raise a refusal from a pass of `derive` as an error at its line in `problem`."""
    try:
        yield
    except RefusedError as error:
        raise problem.error(error.refusal) from None
