"""The setting `keep`: which transformed parameters and generated quantities a fit stores."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

from stanflow import engines
from stanflow.errors import StanflowError
from stanflow.language import Source
from stanflow.wording import suggestion

if TYPE_CHECKING:
    from stanflow.problem import Problem


def is_share(method: str, keep: Any) -> bool:
    """Whether `keep` is ABC's own setting, the share of its simulations that it accepts."""
    return method == "abc" and isinstance(keep, Real)


def as_names(keep: Any) -> list[str]:
    """One name, or any collection of names, as a list."""
    names = list(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
    if not all(isinstance(name, str) for name in names):
        raise StanflowError(
            "keep must list the transformed parameters and generated quantities to store, "
            f'such as ["mu"], or [] for none; it cannot be {keep!r}.'
        )
    return list(map(str, names))


def dropped(problem: Problem, keep: Any) -> tuple[str, ...]:
    """The variables that `keep` leaves out. It may also name parameters, which are always kept."""
    if keep is None:
        return ()
    names, optional = as_names(keep), engines.optional_outputs(problem.program)
    parameters = [declaration.name for declaration in problem.program.parameters]
    for name in names:
        if name not in optional and name not in parameters:
            choices = f"The program has: {', '.join(optional)}." if optional else "There are none."
            raise StanflowError(
                f"keep names {name!r}, which is not a transformed parameter or a generated "
                f"quantity.{suggestion(name, optional)} {choices}"
            )
    return tuple(name for name in optional if name not in names)


def first_built(problem: Problem, settings: Mapping[str, Any]) -> str:
    """The text of the program that NUTS runs first under these settings."""
    code = problem.first_sampled(reparameterize=settings.get("reparameterize", True))
    unwanted = dropped(problem, settings.get("keep"))
    return engines.without_outputs(Source.verbatim(code, problem.name), unwanted).text
