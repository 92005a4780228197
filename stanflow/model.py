"""A Stan program bound to its data: where the workflow starts."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stanflow import engines, library
from stanflow.errors import StanflowError
from stanflow.language import Source
from stanflow.problem import DEFAULT_SEED, Problem, read_program

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import xarray as xr

    from stanflow.fit import Fit
    from stanflow.quantities.explanation import Explanation
    from stanflow.report.calibration import CalibrationResult
    from stanflow.report.methods import MethodComparison
    from stanflow.report.result import Report


class Model:
    """A Stan program and its data.

    Parameters
    ----------
    program
        The path of a `.stan` file, or the name of a program in the library.
    data
        A DataFrame, a mapping, or the path of a CSV, xlsx, Parquet, JSON, R, Stata or SPSS file.
    bind
        Data variable -> a column, a literal, a list of columns, or a `~formula`.
    outcomes
        The observed variables, where the program alone does not decide.
    engine
        "cmdstan", or "stanli", which needs no compiler.
    **reading
        How to read the table, such as `drop_missing=True`.
    """

    def __init__(
        self,
        program: str | os.PathLike[str] | Source,
        data: Any = None,
        *,
        bind: Mapping[str, Any] | None = None,
        outcomes: str | Sequence[str] | None = None,
        engine: str = "cmdstan",
        **reading: Any,
    ) -> None:
        engine = engines.usable(engine)
        source, binder = library.resolve(program)
        binding = binder(read_program(source), data, bind, **reading)
        if outcomes is not None:
            outcomes = (outcomes,) if isinstance(outcomes, str) else tuple(outcomes)
        self.problem = Problem(Path(source.name).stem, source, binding, engine, outcomes)
        for name in outcomes or ():
            if name not in self.problem.declarations:
                known = ", ".join(binding.data)
                raise StanflowError(f"outcomes names {name!r}, but the data are: {known}")

    @classmethod
    def from_code(cls, text: str, data: Any = None, **options: Any) -> Model:
        """A model from Stan source; the other arguments are `Model`'s."""
        return cls(Source.from_code(text), data, **options)

    @property
    def code(self) -> str:
        """The Stan program, with its includes in place."""
        return self.problem.source.text

    @property
    def data(self) -> dict[str, Any]:
        """A copy of the data as Stan receives it."""
        return deepcopy(self.problem.data)

    def explain(self) -> Explanation:
        """What was read: bindings, outcomes, each prior, and what can be derived or why not."""
        from stanflow.quantities.explanation import Explanation

        return Explanation(self.problem)

    def prior_predictive(self, *, draws: int = 1000, seed: int = DEFAULT_SEED) -> xr.DataTree:
        """Groups `prior`, `prior_predictive` and `observed_data`."""
        from stanflow.quantities.arviz_groups import prior_predictive

        return prior_predictive(self.problem, draws=draws, seed=seed)

    def prior_report(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        draws: int = 1000,
        seed: int = DEFAULT_SEED,
    ) -> Report:
        """The prior predictive check alone, as a page."""
        from stanflow import workflow

        return workflow.prior_report(self.problem, path, draws=draws, seed=seed)

    def fit(self, method: str = "nuts", *, seed: int = DEFAULT_SEED, **settings: Any) -> Fit:
        """Draw from the posterior.

        NUTS takes `chains`, `draws` (per chain), `warmup`, `thin`, `inits`, `adapt_delta`,
        `max_treedepth`, `metric`, `threads` and `progress`. Each other method has its own settings.
        """
        from stanflow import workflow
        from stanflow.fit import Fit

        return Fit(self.problem, workflow.fit(self.problem, method, seed=seed, **settings))

    def adopt(self, run: Any) -> Fit:
        """A `Fit` from a cmdstanpy fit of this model, or from the folder of its output."""
        from stanflow.fit import Fit
        from stanflow.inference.adopt import adopt

        return Fit(self.problem, adopt(self.problem, run))

    def calibrate(
        self, *, simulations: int = 200, executor: Executor | None = None, **options: Any
    ) -> CalibrationResult:
        """Simulation-based calibration of the computation."""
        from stanflow.report.calibration import CalibrationResult
        from stanflow.simulation.calibration import calibrate

        return CalibrationResult(
            self.problem,
            calibrate(self.problem, simulations=simulations, executor=executor, **options),
        )

    def __repr__(self) -> str:
        parameters = ", ".join(d.name for d in self.problem.program.parameters) or "none"
        return f"<Model {self.problem.name}: parameters {parameters}; {self.problem.engine}>"


def compare_methods(model: Model, methods: Any, **options: Any) -> MethodComparison:
    """Several methods side by side on one model."""
    from stanflow import workflow

    return workflow.compare_methods(model.problem, methods, **options)
