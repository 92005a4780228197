"""Which identities each result of a fit needs, and what is withheld when one fails."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import filterfalse

import numpy as np
import xarray as xr

from stanflow.arrays import count, take
from stanflow.derive.result import Outcome, Refusal
from stanflow.errors import StanflowError
from stanflow.findings import Finding, Verdict
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.certificates import verification
from stanflow.quantities.certificates.identities import (
    means,
    order,
    pointwise,
    replicates,
    self_reference,
    totals,
)
from stanflow.quantities.certificates.results import Result
from stanflow.quantities.certificates.trial import (
    FailedError,
    Tested,
    Trial,
    has_built_in_families,
    is_built_in,
)
from stanflow.quantities.draws import parameters_of
from stanflow.quantities.replicates.simulate import Simulator

POINTS = 8


@dataclass(frozen=True)
class _Rule:
    """How one result is certified.

    `identity` tests the derived `program`, after the results that it `needs` have been certified. A
    failure `withholds` the programs listed, or all of them if that is None. If the identity does
    not apply to an outcome, the result stands only if `exempt` is true of that outcome; if `exempt`
    is None, it stands in any case. If `sampled`, the identity is first tried on a sample of the
    rows.
    """

    identity: Callable[[Trial], Tested]
    program: str
    withholds: tuple[str, ...] | None
    needs: tuple[Result, ...] = ()
    exempt: Callable[[Outcome], bool] | None = is_built_in
    sampled: bool = True


_REMEDIES = {
    Result.LAWS: "let it read only the others: model a series that starts at y[1] from 2 on",
    Result.ORDER: "write one joint density for them, such as `multi_normal_prec`",
    Result.JACOBIAN: "give the outcome a density on its own scale, such as `lognormal`",
    Result.EXPECTED: "predict new observations instead, and average them",
    Result.MASKED: "fit the model to each training set yourself",
}
_SIMULATORS = ("replicates", "expected", "forward")
_BY_OBSERVATION = ("pointwise", "selected", "masked")
_RULES = {
    Result.TOTALS: _Rule(totals.follow_the_program, "layout", None, exempt=None),
    Result.LAWS: _Rule(
        self_reference.has_no_self_reference,
        "replicates",
        (*_BY_OBSERVATION, *_SIMULATORS),
        exempt=None,
    ),
    Result.POINTWISE: _Rule(
        pointwise.belong_to_their_observations,
        "pointwise",
        _BY_OBSERVATION,
        (Result.TOTALS, Result.LAWS),
    ),
    Result.JACOBIAN: _Rule(
        replicates.jacobians_are_slopes, "layout", ("layout",), (Result.TOTALS,)
    ),
    Result.ORDER: _Rule(
        order.has_no_cycle, "pointwise", ("totals",), (Result.TOTALS,), exempt=None, sampled=False
    ),
    Result.REPLICATES: _Rule(
        replicates.follow_the_likelihood, "replicates", _SIMULATORS, (Result.POINTWISE,)
    ),
    Result.EXPECTED: _Rule(
        means.are_means,
        "expected",
        ("expected",),
        (Result.REPLICATES,),
        lambda outcome: outcome.censored or has_built_in_families(outcome),
    ),
    Result.MASKED: _Rule(totals.leave_out, "masked", ("masked",), (Result.POINTWISE,)),
}


@dataclass(frozen=True)
class Certificate:
    """What held for each outcome and which could not be tested, or why the result is withheld."""

    tested: Tested
    untested: tuple[Outcome, ...] = ()
    refusal: Refusal | None = None


class Certificates:
    """The certificates of one fit. Each is computed once, when a result first needs it."""

    def __init__(self, problem: Problem, tree: xr.DataTree) -> None:
        self.unverified, self._tree = problem.under_seed(int(tree.attrs["seed"])), tree
        self._computed: dict[Result, Certificate] = {}
        self._problems: dict[tuple[Result, ...], Problem] = {}
        self._trials: dict[int, list[Trial]] = {}

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_problems": {}, "_trials": {}}

    @cached_property
    def verified(self) -> Problem:
        """The problem, with all derivations withheld unless they reproduce the fit's density."""
        return verification.verified(self.unverified, self._tree)

    def problem(self, *wanted: Result) -> Problem:
        """The problem, with the derived programs withheld that fail these results' certificates."""
        needed = _with_needs(wanted)
        failed = tuple(result for result in needed if self._certificate(result).refusal)
        if not failed:
            return self.verified
        if failed not in self._problems:
            derivation = self.verified.derivation
            withheld = {
                name: self._computed[result].refusal
                for result in reversed(failed)
                for name in _RULES[result].withholds or derivation.programs()
                if isinstance(getattr(derivation, name), str)
            }
            changed = replace(derivation, **withheld)  # type: ignore[arg-type]
            self._problems[failed] = self.verified.with_derivation(changed)
        return self._problems[failed]

    def findings(self) -> Iterator[Finding]:
        """The outcome of each certificate that has been computed so far."""
        for outcome in (outcome for outcome in self.verified.outcomes if outcome.vouched):
            message = f"The law of `{outcome.name}`: {outcome.vouched}."
            yield Finding("certificate", Verdict.PASS, message)
        for result in (result for result in Result if result in self._computed):
            certificate = self._computed[result]
            if certificate.refusal:
                yield verification.finding("certificate", Verdict.WARNING, certificate.refusal)
            elif held := "; ".join(dict.fromkeys(filter(None, certificate.tested.values()))):
                yield Finding("certificate", Verdict.PASS, f"The {result}: {held}.")
            for outcome in certificate.untested:
                message = (
                    f"No identity could test the {result} of `{outcome.name}`. What vouches "
                    "instead is that its law is made of Stan's own distributions."
                )
                yield Finding("certificate", Verdict.NOTE, message)

    def _certificate(self, result: Result) -> Certificate:
        if result not in self._computed:
            rule = _RULES[result]
            problem = self.problem(*rule.needs)
            derived = isinstance(getattr(problem.derivation, rule.program), str)
            self._computed[result] = self._certify(result, problem) if derived else Certificate({})
        return self._computed[result]

    def _certify(self, result: Result, problem: Problem) -> Certificate:
        rule = _RULES[result]
        try:
            *samples, whole = self._trials_of(problem)
            names = {outcome.name for outcome in whole.outcomes}
            # A pass on a sample of rows is enough, but a failure must show on the whole table.
            for sample in samples if rule.sampled else ():
                with suppress(FailedError, StanflowError):
                    if names <= (tested := rule.identity(sample)).keys():
                        return Certificate(tested)
            tested = rule.identity(whole)
        except FailedError as error:
            return _withheld(result, error.outcome, f"for '{error.outcome.name}', {error}")
        except StanflowError:
            if not self._runs(result, problem):
                return Certificate({})  # the call that asks for the result will raise the error
            tested, names = {}, {outcome.name for outcome in problem.outcomes}
        except Exception as error:  # the other results must not be lost to this
            why = f"its check met a fault in stanflow ({type(error).__name__}: {error})"
            return _withheld(result, problem.outcomes[0], why)
        if rule.exempt is None:
            return Certificate(tested)
        untested = [o for o in problem.outcomes if o.name in names - tested.keys()]
        for outcome in filterfalse(rule.exempt, untested):
            why = f"no identity applies to '{outcome.name}', and its law is written by hand"
            return _withheld(result, outcome, why)
        return Certificate(tested, tuple(untested))

    def _runs(self, result: Result, problem: Problem) -> bool:
        """Whether the derived programs behind a result run at all."""
        try:
            terms.layout(problem)
            if result in (Result.REPLICATES, Result.EXPECTED):
                simulator = Simulator(problem, means=result == Result.EXPECTED)
                simulator.draw(self._draws, seed=1)
        except StanflowError:
            return False
        return True

    def _trials_of(self, problem: Problem) -> list[Trial]:
        """A sample of the rows, if there is one, and then the whole table."""
        if id(problem) not in self._trials:
            whole = Trial(problem, self._draws)
            sample = whole.sample()
            self._trials[id(problem)] = [sample, whole] if sample and _accepts(sample) else [whole]
        return self._trials[id(problem)]

    @cached_property
    def _draws(self) -> dict[str, np.ndarray]:
        """A few draws from all over the fit, at which the program has a density."""
        draws = parameters_of(self.verified, self._tree["posterior"])
        if not draws:
            return {"": np.zeros(1)}
        draws = take(draws, verification.verified_rows(draws))
        original = verification.original(self.verified)
        rows = np.flatnonzero(np.isfinite(original.log_densities(original.unconstrain(draws))))
        rows = rows if len(rows) else np.arange(count(draws))
        return take(draws, rows[terms.spaced(len(rows), POINTS)])


def _accepts(sample: Trial) -> bool:
    """Whether the user's program loads a shorter table, which data that name rows may not fit."""
    try:
        verification.original(sample.problem)
    except StanflowError:
        return False
    return True


def _with_needs(wanted: tuple[Result, ...]) -> list[Result]:
    """These results and all that they depend on, in the order of certification."""
    needed = {*wanted, *(need for each in wanted for need in _with_needs(_RULES[each].needs))}
    return [result for result in Result if result in needed]


def _withheld(result: Result, outcome: Outcome, why: str) -> Certificate:
    reason = f"the derived {result} failed verification: {why}"
    remedy = _REMEDIES.get(result, "define `log_lik` and `y_rep` in generated quantities")
    return Certificate({}, refusal=Refusal(outcome.span, reason, remedy))
