"""A posterior, and all that can be asked of it."""

from stanflow.fit.fit import Fit, load

__all__ = ["Fit", "load"]
