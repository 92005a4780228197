"""The error for something that cannot be done with an outcome, shown at the outcome's line."""

from stanflow.derive.result import Outcome, Refusal
from stanflow.problem import Problem


def cannot(problem: Problem, action: str, outcome: Outcome, why: str, remedy: str) -> Exception:
    """The error "cannot <action> '<outcome>': <why>", followed by the remedy."""
    return problem.error(Refusal(outcome.span, f"cannot {action} '{outcome.name}': {why}", remedy))
