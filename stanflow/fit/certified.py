"""The draws of a fit, and the certificates on which its methods rest."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from stanflow.problem import Problem
from stanflow.quantities.certificates.results import Result

if TYPE_CHECKING:
    import xarray as xr

    from stanflow.quantities.certificates.register import Certificates


class Certified:
    """A problem with its draws. Each certificate is made once, when a method first needs it."""

    def __init__(self, problem: Problem, tree: xr.DataTree) -> None:
        self._problem = problem
        self.tree = tree

    @property
    def problem(self) -> Problem:
        """The problem, with its derivations withheld unless they reproduce this fit's density."""
        return self._certificates.verified

    @cached_property
    def _certificates(self) -> Certificates:
        from stanflow.quantities.certificates.register import Certificates

        return Certificates(self._problem, self.tree)

    def _certified(self, *results: Result) -> Problem:
        """The problem, with these results withheld unless their identities hold."""
        return self._certificates.problem(*results)
