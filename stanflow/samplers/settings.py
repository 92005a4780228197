"""Validation of the settings that the sampling methods share."""

import math
from collections.abc import Collection, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

from stanflow.errors import StanflowError

LARGEST_SEED = 2**32 - 1
_SMALLEST = {
    "chains": 1,
    "draws": 1,
    "warmup": 0,
    "thin": 1,
    "threads": 1,
    "seed": 0,
    "max_treedepth": 1,
    "steps": 1,
    "proposals": 100,
    "simulations": 1,
    "points": 2,
    "paths": 1,
    "iterations": 1,
}


def check_value(name: str, value: Any) -> Any:
    """`value` as a plain Python number where it is one, or an error that says what is allowed."""
    number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if isinstance(value, Mapping) and name in ("step_size", "points"):
        return {key: check_value(name, each) for key, each in value.items()}
    if name in _SMALLEST:
        whole = number and (isinstance(value, Integral) or float(value).is_integer())
        least = _SMALLEST[name]
        _require(whole and value >= least, name, value, f"a whole number, {least} or more")
        _require(name != "seed" or value <= LARGEST_SEED, name, value, f"at most {LARGEST_SEED}")
        return int(value)
    if name == "reparameterize":
        _require(isinstance(value, bool), name, value, "True or False")
        return value
    if name in ("adapt_delta", "ci_prob", "keep"):
        _require(number and 0 < value < 1, name, value, "a number between 0 and 1")
    elif name in ("step_size", "width", "mcse", "max_draws"):
        _require(number and value > 0, name, value, "a positive number")
    elif name == "tolerance":
        _require(number and value >= 0, name, value, "a number, 0 or more")
    elif name == "log_envelope":
        _require(number, name, value, "a finite number")
    else:
        return value
    return float(value)


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    """Refuse a value that is none of `choices`."""
    allowed = " or ".join(repr(choice) for choice in choices)
    _require(isinstance(value, str) and value in choices, name, value, allowed)


def require_known(
    setting: str, names: Iterable[Any], parameters: Collection[str], others: Collection[str]
) -> None:
    """Refuse a setting that names anything but `parameters` and the `others` that it may name."""
    if unknown := [name for name in names if name not in parameters and name not in others]:
        raise StanflowError(
            f"{setting} names {unknown[0]!r}, but the parameters are: {', '.join(parameters)}"
        )


def _require(holds: bool, name: str, value: Any, allowed: str) -> None:
    if not holds:
        raise StanflowError(f"{name} must be {allowed}, not {value!r}")
