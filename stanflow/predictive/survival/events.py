"""Reads censored outcomes as times and events, or says why they cannot be checked.

Their replicates are drawn without censoring. Values that are censored on the left are negated, so
that the rest of this package deals with right-censoring only.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import bdtr, bdtrc

from stanflow.arrays import Array, Draws, count, draw_size, take
from stanflow.derive.distributions import Density, density_of
from stanflow.derive.recognize.latents import imputed
from stanflow.derive.recognize.recognized import Recognized
from stanflow.derive.result import Outcome, Refusal
from stanflow.derive.syntax.flow import root
from stanflow.derive.tails import log_chance
from stanflow.derive.term import Term
from stanflow.errors import NotDerivableError
from stanflow.findings import FEW_PARAMETERS
from stanflow.language.tree import Call, Variable
from stanflow.language.walk import find
from stanflow.predictive.observed import Observed, observe_law
from stanflow.predictive.replicates import partitions as bins
from stanflow.predictive.replicates.streaming import complete, stream
from stanflow.predictive.survival.kaplan_meier import Censor
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.kinds import Kind, laws

_PROBES = 200
_PROBED_DRAWS = 10
_PROBE_CHANCE = 1e-7
_PROBE_SDS = 5.5


@dataclass(frozen=True, eq=False)
class Censored:
    """The rows of one censored quantity, which may be split among several variables.

    The first of these `members` holds the events. `side` is 1 if the quantity is censored on the
    right and -1 on the left. `times` are the values times `side`; where there is no event, the true
    time is strictly greater. If a censored integer may equal its recorded value, `shift` is 1, and
    has been subtracted from its time.
    """

    members: tuple[Observed, ...]
    side: int
    times: Array
    events: Array
    partitions: tuple[bins.Partition, ...] = ()
    shift: int = 0

    @property
    def outcome(self) -> Outcome:
        return self.members[0].outcome

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return tuple(member.outcome for member in self.members)

    @property
    def title(self) -> str:
        return self.members[0].title

    @property
    def lines(self) -> list[int]:
        """The lines of its densities and tail probabilities, which an edit must change together."""
        return sorted({span.line for m in self.members for span in m.measures.law.spans})

    @cached_property
    def censor(self) -> Censor:
        return Censor(self.times, self.events, self.partitions)

    def recorded(self, times: Array, events: Array) -> Array:
        """Times as the data write them."""
        values = self.side * (times + self.shift * (events == 0))
        return np.asarray(values.astype(int) if self.outcome.discrete else values)

    def select(self, replicates: Draws) -> Array:
        """The uncensored times `(S, rows)`, from replicates on the outcomes' own scale."""
        return self.side * np.hstack([m.select(replicates[m.outcome.name]) for m in self.members])


@dataclass(frozen=True)
class Unchecked:
    """Why some outcomes cannot be set against their replicates, and the edit that allows it."""

    outcomes: tuple[Outcome, ...]
    reason: str
    remedy: str = ""


@dataclass(frozen=True, eq=False)
class _Member:
    """One variable of a censored quantity.

    `sides`, `mass` and `weights` describe its modelled rows, as in `Layout`. `parameters` are all
    those that its distribution reads.
    """

    observed: Observed
    terms: list[Term]
    parameters: set[str]
    sides: Array
    mass: Array
    weights: Array


def read_censored(problem: Problem, draws: Draws, *, seed: int) -> Iterator[Censored | Unchecked]:
    """Read each censored quantity as times and events, or say why it cannot be checked."""
    if not any(outcome.censored for outcome in problem.outcomes):
        return
    recognized = problem.observations()
    for members in _quantities(problem, recognized):
        outcomes, refusal = tuple(m.observed.outcome for m in members), problem.derivation.pointwise
        if obstacle := _obstacle(recognized, members):
            yield Unchecked(outcomes, *obstacle)
        elif isinstance(refusal, Refusal):
            reason = f"the censored rows have no terms of their own: {refusal.reason}"
            yield Unchecked(outcomes, reason)
        else:
            yield _read(problem, draws, members, seed)


def _member(problem: Problem, recognized: Recognized, name: str) -> _Member | None:
    """Describe one variable. A censoring flag or a limit does not count as a predictor."""
    its_terms = [term for term, _ in recognized.terms if term.owner and root(term.owner) == name]
    arguments = [a for term in its_terms for call in _calls(recognized, term) for a in call.args]
    arguments = [term.amount() for term in its_terms] if recognized.masses[name].flag else arguments
    law, read = laws(problem)[name].unscaled(), recognized.flow.sources(*arguments)
    predictors = tuple(each for each in law.outcome.predictors if each in read)
    observed = observe_law(
        problem, replace(law, outcome=replace(law.outcome, predictors=predictors))
    )
    if observed is None:
        return None
    layout = terms.layout(problem)[name]
    rows = (each[layout.modelled] for each in (layout.censored, layout.mass, layout.weight))
    return _Member(observed, its_terms, recognized.dependence.parameters(*arguments), *rows)


def _quantities(problem: Problem, recognized: Recognized) -> Iterator[list[_Member]]:
    """Group the variables by the quantity that they hold.

    A variable that has only tail probabilities, such as `y_cens`, goes with those that have the
    same distribution.
    """
    members = [m for o in problem.outcomes if (m := _member(problem, recognized, o.name))]
    tails = [m for m in members if (m.mass & (m.sides != 0)).all()]
    whole = [m for m in members if m not in tails]
    groups = [[member] for member in members]
    for tail in tails:
        same = [m for m in whole if m.parameters == tail.parameters]
        families = tail.observed.outcome.families
        named = [m for m in same or whole if m.observed.outcome.families == families]
        joined = [g for g in groups if {tail, *(named or same)} & {*g}]
        groups = [g for g in groups if g not in joined]
        groups.append([m for m in whole + tails if any(m in g for g in joined)])
    return (group for group in groups if any(m.observed.outcome.censored for m in group))


def _obstacle(recognized: Recognized, members: list[_Member]) -> tuple[str, str] | None:
    """A reason and a remedy, unless these are independent rows that are censored on one side."""
    first, *others = members
    outcome, name = first.observed.outcome, f"`{first.observed.outcome.name}`"
    sides = np.concatenate([member.sides for member in members])
    mass = np.concatenate([member.mass for member in members])
    flag = "keep the events and the censored values in one variable, with a flag"
    if latent := imputed(recognized):
        reason = f"the censored values `{latent.name}` are parameters"
        return reason, "integrate them out with `_lccdf` or `_lcdf`"
    if any(term.owner is None and _has_tail(recognized, term) for term, _ in recognized.terms):
        return "a tail probability in the likelihood belongs to no one row", flag
    if any((member.weights != 1).any() for member in members):
        return f"the likelihood of {name} is weighted and its replicates are not", ""
    if any(_is_truncated(recognized, member) for member in members):
        return f"{name} is truncated or enters late, so its rows are not all at risk at first", ""
    if outcome.unit_rank or "likelihood" in outcome.feeds:
        return f"{name} is censored, and its values depend on each other", ""
    if first.observed.measures.law.kind == Kind.CIRCULAR:
        return f"{name} is censored, and angles have no order", ""
    if (~mass & (sides != 0)).any():
        reason = f"{name} is written with a hazard, so its events are not known"
        return reason, "give the events a density, and only the censored rows a tail"
    if (np.abs(sides) > 1).any() or (not outcome.discrete and (mass & (sides == 0)).any()):
        return f"some rows of {name} have neither a density nor one tail, as in an interval", ""
    if (sides > 0).any() and (sides < 0).any():
        return f"{name} is censored on both sides, and a Kaplan-Meier curve allows one", ""
    if sides.all():
        return f"every value of {name} is censored", ""
    if any(not m.sides.all() or m.parameters != first.parameters for m in others):
        return f"stanflow cannot tell which censored values go with {name}", flag
    return None


def _is_truncated(recognized: Recognized, member: _Member) -> bool:
    """Whether it has `T[ , ]`, a subtracted tail, or another normaliser that is not constant."""
    name = member.observed.outcome.name
    if (mass := recognized.masses[name]).flag:
        return any(find(Variable, mass.support)) or any(t.truncation for t in member.terms)
    completing = [term.value for term, _ in recognized.terms if term.completes == name]
    cut = (t.truncation or (t.negative and _has_tail(recognized, t)) for t in member.terms)
    return any(cut) or recognized.dependence.varies(*completing)


def _calls(recognized: Recognized, term: Term) -> Iterator[Density]:
    """The densities and the tail probabilities that a term is made of."""
    for call in find(Call, recognized.dependence.feeding(term.value)):
        chance = log_chance(call)
        if density := chance.density if chance else density_of(call):
            yield density


def _has_tail(recognized: Recognized, term: Term) -> bool:
    return any(call.kind != "density" for call in _calls(recognized, term))


def _read(
    problem: Problem, draws: Draws, members: list[_Member], seed: int
) -> Censored | Unchecked:
    """Find the side and the limits under which replicates reproduce the likelihood's terms.

    This is done by simulation, so that `_lccdf(y - 1)` of an integer is read as `y` or more, and a
    decreasing transform reverses the side.
    """
    observed = tuple(member.observed for member in members)
    outcome, values = observed[0].outcome, np.concatenate([o.values for o in observed])
    sides = np.concatenate([member.sides for member in members])
    events, written = sides == 0, int(np.sign(sides.sum())) or 1
    replicates, chances = _probe(problem, draws, Censored(observed, 1, values, events), seed)
    rows = np.ones_like(events) if outcome.discrete else ~events
    readings = []
    for side in (written, -written):
        for shift in (0, 1) if outcome.discrete else (0,):
            times = side * values - shift * ~events
            hits = np.where(events, replicates == values, side * replicates > times).sum(axis=0)
            if _agree(hits[rows], chances[rows], len(replicates)):
                gap = np.abs(hits - len(replicates) * chances)[rows].sum()
                readings.append((gap, Censored(observed, side, times, events, shift=shift)))
        if readings:
            break
    else:
        return Unchecked(
            tuple(o.outcome for o in observed),
            f"the terms of `{outcome.name}` are not the chances that its replicates lie beyond "
            "its censored values",
            f"store each censored row's limit in `{outcome.name}`, and give that row one tail",
        )
    few_parameters = draw_size(draws) <= FEW_PARAMETERS
    partitions = _partitions(observed, np.median(replicates, axis=0) if few_parameters else None)
    fair = tuple(p for p in partitions if not _reveals_censoring(p, events))
    return replace(min(readings, key=lambda reading: reading[0])[1], partitions=fair)


def _probe(problem: Problem, draws: Draws, rows: Censored, seed: int) -> tuple[Array, Array]:
    """Many replicates at one draw, and the likelihood of each row there."""
    error = ""
    for draw in range(min(count(draws), _PROBED_DRAWS) or 1):
        repeated = np.full(_PROBES, draw)
        blocks = [block for _, block in stream(problem, draws, repeated, seed=seed, scaled=False)]
        replicates, error = np.vstack([rows.select(b.values) for b in blocks]), blocks[0].error
        if (good := complete([replicates])).mean() > 0.95:
            log_lik = terms.pointwise(problem, take(draws, np.array([draw])))
            logs = np.hstack([m.select(log_lik[m.outcome.name]) for m in rows.members])[0]
            return replicates[good], np.exp(np.minimum(logs, 0))
    raise NotDerivableError(f"the replicates of `{rows.outcome.name}` failed. {error}".rstrip())


def _agree(hits: Array, chances: Array, trials: int) -> bool:
    """Whether binomial counts agree with these probabilities, row by row and in total."""
    tails = np.minimum(bdtr(hits, trials, chances), bdtrc(hits - 1, trials, chances))
    gap, variance = (hits - trials * chances).sum(), (trials * chances * (1 - chances)).sum()
    each = (tails * len(hits) > _PROBE_CHANCE).all()
    return bool(each and abs(gap) <= _PROBE_SDS * (np.sqrt(variance) + 1))


def _partitions(members: tuple[Observed, ...], prediction: Array | None) -> list[bins.Partition]:
    """The partitions of the rows of all the `members` together.

    Rows in several variables share a grouping, or a predictor, only if each variable has exactly
    one that matches.
    """
    first, groupings = members[0], members[0].groupings
    predictors = first.predictors
    if len(members) > 1:
        alike = (
            [g for m in members for g in m.groupings if g.size == grouping.size]
            for grouping in groupings
        )
        groupings = tuple(
            replace(same[0], codes=np.concatenate([g.codes for g in same]))
            for same in alike
            if len(same) == len(members)
            if all(any(g in same for g in m.groupings) for m in members)
        )
        columns = [list(m.predictors.values()) for m in members]
        lone = all(len(m.outcome.predictors) - len(groupings) == 1 for m in members)
        paired = lone and len(set(map(len, columns))) == 1
        joined = map(np.concatenate, zip(*columns, strict=True))
        predictors = dict(zip(predictors, joined, strict=True)) if paired else {}
    candidates = [bins.by_group(grouping) for grouping in groupings]
    candidates += [bins.by_value(title, x, "predictor") for title, x in predictors.items()]
    varies = any(member.outcome.predictors for member in members)
    if prediction is not None and varies and not groupings and len(predictors) != 1:
        candidates.append(bins.by_value("the predicted median", prediction, "fitted"))
    return [partition for partition in candidates if len(partition.labels) > 1]


def _reveals_censoring(partition: bins.Partition, events: Array) -> bool:
    """Whether the parts give away which rows are censored, which no replicate could match."""
    shares = np.bincount(partition.codes, events) / partition.counts
    return bool(not events.all() and np.isin(shares, (0, 1)).all())
