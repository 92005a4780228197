"""The errors that stanflow raises on purpose. Each message says where, why and what to try."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stanflow.derive.result import Refusal


class StanflowError(Exception):
    """Base of every stanflow error; raised itself for a bad argument."""


class ProgramError(StanflowError):
    """The Stan program cannot be read, or Stan does not accept it."""


class DataError(StanflowError):
    """The data cannot be read, or does not fit the program's declarations."""


class NotDerivableError(StanflowError):
    """What was asked for does not follow from this program with certainty.

    Where a line of the program is to blame, `refusal` has that line, the reason and the remedy.
    """

    def __init__(self, message: str, refusal: "Refusal | None" = None) -> None:
        super().__init__(message)
        self.refusal = refusal


class EngineError(StanflowError):
    """The toolchain or the sampler could not run."""
