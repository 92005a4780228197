"""Each derived result of a random model is right, refused or wrong. Nothing is fitted."""

import json
import time
import traceback
from dataclasses import dataclass, field

import numpy as np

import stanflow as sf
from stanflow.arrays import by_chain
from stanflow.quantities import terms
from stanflow.quantities.certificates import verification
from stanflow.quantities.certificates.register import Certificates
from stanflow.quantities.certificates.results import Result
from stanflow.quantities.draws import to_tree
from stanflow.quantities.prior import draw
from stanflow.quantities.replicates import expectation, simulate

from .draft import N
from .models import generate

DRAWS = 600
LEVEL = 1e-9  # of each comparison of draws with a law; a study makes some 50,000
NUTS_DRAWS_WORTH_ONE = 4


class RefusedError(Exception):
    """A result is marked as unknown or not to be trusted."""


@dataclass
class Verdicts:
    """The reasons, by result. `named` means that a refusal asked for the outcomes.

    Results are judged before their certificates. Those `withheld` were right, and then failed one.
    """

    seed: int
    kind: str
    program: str
    refused: dict[str, str] = field(default_factory=dict)
    wrong: dict[str, str] = field(default_factory=dict)
    withheld: dict[str, str] = field(default_factory=dict)
    named: bool = False
    seconds: float = 0.0

    def __str__(self):
        lines = [f"WRONG {result}: {why}" for result, why in self.wrong.items()]
        lines += [f"refused {result}: {why}" for result, why in self.refused.items()]
        lines += [f"withheld {result}: {why}" for result, why in self.withheld.items()]
        named = ", with outcomes='y'" if self.named else ""
        return "\n".join([f"seed {self.seed} ({self.kind}{named})", self.program, *lines, ""])


class Case:
    def __init__(self, seed):
        self.seed, (self.kind, self.draft, self.truth) = seed, generate(seed)
        self.points, self.rng = self.draft.points, self.draft.rng
        self.values = [self.draft.values(point) for point in (0, 1)]
        self.rows = np.arange(N) + 1 >= self.draft.first_row
        of_y = self.truth.log_lik or (lambda v: self.truth.law(v).log_density(v["y"])[self.rows])
        self.log_lik = np.array([of_y(values) for values in self.values])
        self.log_prior = sum(law.log_density(x).sum(axis=1) for _, law, x in self.laws(self.points))

    def laws(self, draws):
        """Each prior's name, its law given the other draws, and its own draws."""
        draws = {name: draws[name].reshape(len(draws[name]), -1) for name in self.points}
        if "log_tau" in draws:
            draws["tau"] = np.exp(draws["log_tau"])
        return [(p.name, p.law(draws), draws[p.name][:, p.part]) for p in self.draft.priors]

    def problem(self, outcomes):
        code, data = self.draft.code(), self.draft.data
        problem = sf.Model.from_code(code, data, engine="stanli", outcomes=outcomes).problem
        self.tree = to_tree(problem, by_chain(self.points, 1), {}, method="nuts", seed=1, info={})
        return verification.verified(problem, self.tree)

    def assert_is_spelled_right(self, problem):
        """The program's own log density changes between the two points as the truth does."""
        own = problem.evaluator()
        jacobians = (f(self.points[name]) for name, f in self.draft.constraints.items())
        true = self.log_prior + self.log_lik.sum(axis=1)
        true += sum(jacobian.reshape(2, -1).sum(axis=1) for jacobian in jacobians)
        got = own.log_densities(own.unconstrain(self.points))
        assert_close(np.diff(got), np.diff(true), "the change in the program's own log density")

    def simulated(self, problem, times=DRAWS, **options):
        point = {name: np.repeat(both[:1], times, axis=0) for name, both in self.points.items()}
        return self.of_y(simulate.replicates(problem, point, seed=self.seed, **options))

    def of_y(self, made):
        if made.failed.all():
            raise RefusedError(f"every draw fails: {made.error}")
        assert not made.failed.any(), f"{made.failed.mean():.0%} of the draws fail: {made.error}"
        if "y" not in made.values:
            raise RefusedError("it is of what is computed from 'y', and not of 'y'")
        return made.values["y"]

    def law_of_new(self, problem):
        marked = any(outcome.censored for outcome in problem.outcomes)
        return (marked and self.truth.uncensored) or self.truth.law


def assert_close(got, true, what, tolerance=1e-6):
    same = np.shape(got) == np.shape(true) and np.allclose(got, true, tolerance, tolerance)
    assert same, f"{what} is {np.round(got, 4).tolist()}, not {np.round(true, 4).tolist()}"


def assert_follow(draws, law, rng, what, columns=slice(None), worth=1.0):
    """By the Dvoretzky-Kiefer-Wolfowitz bound on their ranks, for each column and for all."""
    impossible = ~np.isfinite(law.log_density(draws))[:, columns]
    assert not impossible.any(), f"{what} hold {draws[:, columns][impossible][0]}"
    under = law.below(draws)
    ranks = (under + rng.uniform(size=draws.shape) * (law.cdf(draws) - under))[:, columns]
    for sample in (ranks.ravel(), *ranks.T):
        gap = np.abs(np.sort(sample) - (np.arange(sample.size) + 0.5) / sample.size).max()
        bound = np.sqrt(np.log(2 / LEVEL) / (2 * worth * sample.size))
        assert gap < bound, f"the CDF of {what} is off by {gap:.2f}, where {bound:.2f} is allowed"


def outcome_jacobians(problem):
    jacobians = {name: shape.log_jacobian for name, shape in terms.layout(problem).items()}
    if not all(np.isfinite(jacobian).all() for jacobian in jacobians.values()):
        raise RefusedError("the Jacobian of the outcome is not known")
    return jacobians


def log_likelihood(case, problem):
    """Censored rows may stand apart, under another name, so only those of `y` alone keep order."""
    got, jacobians = terms.pointwise(problem, case.points), outcome_jacobians(problem)
    each = [(got[y] + jacobians[y]).reshape(2, -1)[:, at] for y, at in terms.observations(problem)]
    order = np.asarray if list(got) == ["y"] else np.sort
    for ours, true in zip(np.hstack(each), case.log_lik, strict=True):
        assert_close(order(ours), order(true), f"the log-likelihood of {list(got)}")


def split(case, problem):
    totals = terms.totals(problem, case.points)
    change = np.diff(totals.prior.sum(axis=1))
    assert_close(change, np.diff(case.log_prior), "the change in the log prior")
    if problem.derivation.unnormalised:
        raise RefusedError(problem.derivation.unnormalised.reason)
    jacobian = sum(jacobian.sum() for jacobian in outcome_jacobians(problem).values())
    assert_close(totals.likelihood + jacobian, case.log_lik.sum(axis=1), "the total likelihood")


def replicates(case, problem):
    draws, law = case.simulated(problem), case.law_of_new(problem)
    assert_follow(draws, law(case.values[0]), case.rng, "the replicates", case.rows)
    if case.truth.feeds:
        draws = case.simulated(problem, DRAWS // 3, forward=True)
        given = law(case.draft.values(0, y=draws))
        assert_follow(draws, given, case.rng, "the series drawn forward", case.rows)


def expected_values(case, problem):
    got = case.of_y(expectation.Expectation(problem).at(case.points))
    for ours, values in zip(got, case.values, strict=True):
        means = ours[:, 1] if ours.ndim == 2 else ours  # the chances of 0 and 1
        true = np.broadcast_to(case.law_of_new(problem)(values).mean(), N)
        assert_close(means[case.rows], true[case.rows], "the mean", 1e-4)


def prior_draws(case, problem):
    drawn = draw.draw_prior(problem, DRAWS, seed=case.seed)
    if not drawn.trusted:
        raise RefusedError("the prior is sampled by NUTS, which fails its diagnostics")
    worth = 1 if drawn.method == "forward" else 1 / NUTS_DRAWS_WORTH_ONE
    for name, law, draws in case.laws(drawn.values):
        assert_follow(draws, law, case.rng, f"the draws of '{name}'", worth=worth)
    if drawn.log_mass is not None:
        normalised = terms.totals(problem, case.points).prior.sum(axis=1) - drawn.log_mass
        error = np.abs(normalised - case.log_prior).max()
        assert error < 1e-6 + 6.5 * drawn.log_mass_mcse, f"the prior's log mass is {error:.3g} off"


RESULTS = {
    check.__name__.replace("_", " "): check
    for check in (log_likelihood, split, replicates, expected_values, prior_draws)
}
PROGRAMS = {
    "log likelihood": "pointwise",
    "split": "layout",
    "replicates": "replicates",
    "expected values": "expected",
}


def blank(case):
    data = {name: np.round(value, 4).tolist() for name, value in case.draft.data.items()}
    return Verdicts(case.seed, case.kind, f"{case.draft.code()}// {json.dumps(data)}")


def examine(seed):
    """Where a refusal asks for the outcomes, they are named, as a user would name them."""
    with np.errstate(all="ignore"):
        start, case = time.process_time(), Case(seed)
        found = blank(case)
        for outcomes in (None, "y"):
            found.refused, found.named = {}, outcomes is not None
            try:
                problem = case.problem(outcomes)
                case.assert_is_spelled_right(problem)
            except Exception as error:
                found.wrong["the program itself"] = f"{type(error).__name__}: {error}"
                break
            for result, check in RESULTS.items():
                judge(found, result, check, case, problem)
            if found.wrong or not any("outcomes" in why for why in found.refused.values()):
                break
        if not found.wrong:
            found.withheld = dict(withheld(case, problem, found.refused))
    found.seconds = time.process_time() - start
    return found


def withheld(case, problem, refused):
    certified = Certificates(problem, case.tree).problem(*Result).derivation
    for result, program in PROGRAMS.items():
        if result not in refused and (now := getattr(certified, program)) != getattr(
            problem.derivation, program
        ):
            yield result, now.reason


def judge(found, result, check, case, problem):
    try:
        check(case, problem)
    except (sf.StanflowError, RefusedError) as error:
        found.refused[result] = str(error)
    except AssertionError as error:
        found.wrong[result] = str(error)
    except Exception:
        found.wrong[result] = traceback.format_exc(limit=-3)
