"""A Stan program bound to its data: where the workflow starts."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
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
    from stanflow.report.power import PowerResult
    from stanflow.report.result import Report


class Model:
    """A Stan program and its data.

    Parameters
    ----------
    program
        The path of a `.stan` file, or the name of a program in the library.
    data
        A DataFrame, a mapping, or the path of a CSV, xlsx, Parquet, JSON, R, Stata or SPSS
        file. Or a list of tables: the observations, then tables of group-level columns. A design
        needs no outcome column, until the model is fitted.
    bind
        For each data variable with no column of its own name, a column, a value, a list of
        columns or a `~formula`.
    outcomes
        The observed variables, where the program alone does not decide.
    engine
        "cmdstan", or "stanli", which needs no compiler.
    **reading
        How to read the table, such as `drop_missing=True`.

    Raises
    ------
    ProgramError
        If Stan does not accept the program.
    DataError
        If the data cannot be read, or do not fit the program's declarations. For a missing outcome,
        it is raised by the calls that need one, such as `fit`.

    Examples
    --------
    The examples of the methods use this model from the library, which has its own table:

    >>> model = sf.Model("bike_regression", engine="stanli")
    >>> model.data["n"]
    500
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
                known = ", ".join(binding.described)
                raise StanflowError(f"outcomes names {name!r}, but the data are: {known}")

    @classmethod
    def from_code(cls, text: str, data: Any = None, **options: Any) -> Model:
        """Make a model from the text of a Stan program.

        Parameters
        ----------
        text
            The program.
        data, **options
            As for `Model`.

        Returns
        -------
        Model
            The program bound to its data.

        Examples
        --------
        >>> code = "data { int y; } parameters { real a; } model { y ~ poisson_log(a); }"
        >>> sf.Model.from_code(code, {"y": 3}).data
        {'y': 3}
        """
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
        """Say what was read from the program and its data, and what can be derived or why not.

        Returns
        -------
        Explanation
            It prints the bindings, outcomes and priors. `.programs` has the derived Stan code.

        Examples
        --------
        >>> "pointwise" in model.explain().programs
        True
        """
        from stanflow.quantities.explanation import Explanation

        return Explanation(self.problem)

    def prior_predictive(self, *, draws: int = 1000, seed: int = DEFAULT_SEED) -> xr.DataTree:
        """Draw parameters from the prior, and simulate data from each draw.

        Parameters
        ----------
        draws
            The number of draws.
        seed
            The seed of the random numbers. The default is fixed, so a call can be repeated.

        Returns
        -------
        xarray.DataTree
            The groups `prior`, `prior_predictive` and, if there are any, `observed_data`.

        Examples
        --------
        >>> model.prior_predictive(draws=100)["prior_predictive"]["Y"].shape
        (1, 100, 500)
        """
        from stanflow.quantities.arviz_groups import prior_predictive

        return prior_predictive(self.problem, draws=draws, seed=seed)

    def prior_report(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        draws: int = 1000,
        seed: int = DEFAULT_SEED,
    ) -> Report:
        """Check what the priors imply about the data, without fitting.

        Parameters
        ----------
        path
            Where to write the page. With None, nothing is written.
        draws
            The number of data sets to simulate.
        seed
            The seed of the random numbers. The default is fixed, so a call can be repeated.

        Returns
        -------
        Report
            It has the one verdict "priors".

        Examples
        --------
        >>> list(model.prior_report("prior.html").verdicts)
        ['priors']
        """
        from stanflow.workflow import reporting

        return reporting.prior_report(self.problem, path, draws=draws, seed=seed)

    def simulate(
        self, values: Mapping[str, Any], *, draws: int = 1, seed: int = DEFAULT_SEED
    ) -> xr.DataTree:
        """Simulate outcomes at chosen values of the parameters.

        Parameters
        ----------
        values
            For each parameter to fix: a number, an array, or its elements by label. The others are
            drawn from their priors, given these.
        draws
            The number of data sets.
        seed
            The seed of the random numbers. The default is fixed, so a call can be repeated.

        Returns
        -------
        xarray.DataTree
            The outcomes in `prior_predictive`, and the parameters behind them in `prior`.

        Raises
        ------
        NotDerivableError
            If a parameter is fixed and another, on which its prior depends, is not.

        Examples
        --------
        >>> model.simulate({"beta1": 80, "sigma": 1200})["prior_predictive"]["Y"].shape
        (1, 1, 500)
        """
        from stanflow.simulation.scenario import simulate

        return simulate(self.problem, values, draws=draws, seed=seed)

    def power(
        self,
        values: Mapping[str, Any],
        decide: Callable[[xr.Dataset], Any],
        *,
        simulations: int = 200,
        executor: Executor | None = None,
        **options: Any,
    ) -> PowerResult:
        """Simulate at chosen values, fit each data set, and count how often a decision holds.

        Parameters
        ----------
        values
            As for `simulate`.
        decide
            A function from a posterior, like `Fit.posterior`, to True or False.
        simulations
            The number of data sets to simulate and fit.
        executor
            Where the fits run. By default they use all local cores.
        **options
            `method`, `ci_prob`, `seed`, `resume`, `progress`, and the method's settings.

        Returns
        -------
        PowerResult
            It has `.rate`, `.mcse` and `.table`. If any fit failed, it also raises a warning.

        Examples
        --------
        >>> coin = sf.Model("beta_binomial", bind={"n": 200}, engine="stanli")
        >>> coin.power({"pi": 0.8}, lambda p: p["pi"].quantile(0.05) > 0.5, simulations=5).rate
        1.0
        """
        from stanflow.findings import raise_warnings
        from stanflow.report.power import PowerResult
        from stanflow.simulation.power import power

        options |= {"simulations": simulations, "executor": executor}
        result = PowerResult(power(self.problem, values, decide, **options))
        raise_warnings(result.findings)
        return result

    def fit(
        self,
        method: str = "nuts",
        *,
        seed: int = DEFAULT_SEED,
        keep: str | Iterable[str] | float | None = None,
        **settings: Any,
    ) -> Fit:
        """Draw from the posterior.

        Parameters
        ----------
        method
            "nuts", or another method such as "grid", "laplace", "metropolis" or "advi".
        seed
            The seed of the random numbers. The default is fixed, so a call can be repeated.
        keep
            The transformed parameters and generated quantities to store. None keeps all, and `[]`
            keeps none. The parameters are always stored, and the posterior is the same. Under
            "abc", a number is the share of the simulations to accept.
        **settings
            The method's settings. NUTS takes `chains`, `draws` (for each chain), `warmup`,
            `thin`, `inits`, `adapt_delta`, `max_treedepth`, `metric`, `threads`,
            `reparameterize` and `progress`. `inits="pathfinder"` starts each chain at a draw from
            a Pathfinder path of its own. `inits` may also be a `Fit`, even of another model: each
            chain starts at a different draw of the parameters that it has.

        Returns
        -------
        Fit
            The draws. `Fit.diagnose` says whether they can be trusted.

        Examples
        --------
        >>> model.fit(chains=2, draws=500).posterior["sigma"].shape
        (2, 500)
        """
        from stanflow.fit import Fit
        from stanflow.inference import registry
        from stanflow.inference.earlier_fit import starts_from
        from stanflow.inference.keep import as_names, is_share
        from stanflow.workflow import fitting

        self.problem.binding.require_outcomes()
        if keep is not None:
            settings["keep"] = keep if is_share(method, keep) else as_names(keep)
        if isinstance(earlier := settings.get("inits"), Fit):
            given = registry.settings_of(method) | registry.checked(method, **settings)
            wanted = given.get("paths", given["chains"])
            settings["inits"] = starts_from(self.problem, earlier.posterior, wanted)
        return Fit(self.problem, fitting.fit(self.problem, method, seed=seed, **settings))

    def adopt(self, run: Any) -> Fit:
        """Make a fit from a CmdStan run of this model that was made elsewhere.

        Parameters
        ----------
        run
            The result of cmdstanpy's `sample`, or the folder of CmdStan's output.

        Returns
        -------
        Fit
            It is refused unless the run's `lp__` follows this program and these data.

        Examples
        --------
        >>> fit = model.adopt("cmdstan-output")  # doctest: +SKIP
        """
        from stanflow.fit import Fit
        from stanflow.inference.adopt import adopt

        self.problem.binding.require_outcomes()
        return Fit(self.problem, adopt(self.problem, run))

    def calibrate(
        self, *, simulations: int = 200, executor: Executor | None = None, **options: Any
    ) -> CalibrationResult:
        """Test the computation by simulation-based calibration (Talts et al. 2018).

        Parameters
        ----------
        simulations
            The number of data sets to simulate from the prior and fit.
        executor
            Where the fits run. By default they use all local cores.
        **options
            `method`, `simulate_from`, `seed`, `resume`, `progress`, and the method's settings.

        Returns
        -------
        CalibrationResult
            It has `.ok`, `.findings`, `.table`, `.ranks` and `.report(path)`.

        Examples
        --------
        >>> coin = sf.Model("beta_binomial", engine="stanli")
        >>> len(coin.calibrate(simulations=20).ranks)
        20
        """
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
    """Fit one model by several methods, and put the answers side by side.

    Parameters
    ----------
    model
        The model to fit.
    methods
        A list of names, or a mapping from labels to settings that include `method`.
    **options
        `seed`. `exact` maps parameters to SciPy distributions, in place of a long run of NUTS
        as the reference. `show` names the parameters to draw, of which the first two span the
        contours.

    Returns
    -------
    MethodComparison
        It has `.table`, `.estimates`, `.figures` and `.report(path)`.

    Examples
    --------
    >>> coin = sf.Model("beta_binomial", engine="stanli")
    >>> list(sf.compare_methods(coin, ["grid", "laplace"]).table.index)
    ['grid', 'laplace']
    """
    from stanflow.workflow import comparing

    model.problem.binding.require_outcomes()
    return comparing.compare_methods(model.problem, methods, **options)
