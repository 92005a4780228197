"""One plain Stan program and one table in; the whole Bayesian workflow and a report out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stanflow.errors import DataError, EngineError, NotDerivableError, ProgramError, StanflowError

if TYPE_CHECKING:
    from stanflow import conjugate, models, samplers
    from stanflow.fit import Fit, load
    from stanflow.fit.comparing import bayes_factor, compare, model_probabilities, table
    from stanflow.model import Model, compare_methods

__version__ = "0.1.0"
__all__ = [
    "DataError",
    "EngineError",
    "Fit",
    "Model",
    "NotDerivableError",
    "ProgramError",
    "StanflowError",
    "bayes_factor",
    "compare",
    "compare_methods",
    "conjugate",
    "load",
    "model_probabilities",
    "models",
    "samplers",
    "table",
]

_MODULES = ("conjugate", "models", "samplers")
_HOMES = {
    "Fit": "fit",
    "Model": "model",
    "bayes_factor": "fit.comparing",
    "compare": "fit.comparing",
    "compare_methods": "model",
    "load": "fit",
    "model_probabilities": "fit.comparing",
    "table": "fit.comparing",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"stanflow.{name}")
    if name in _HOMES:
        return getattr(import_module(f"stanflow.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'stanflow' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
