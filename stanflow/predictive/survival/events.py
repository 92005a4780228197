"""Outcomes whose replicates are not censored, read as times and events, or else refused.

Values that are censored on the left are negated, so that all the rest sees one side only.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import bdtr, bdtrc

from stanflow.arrays import Array, Draws, count, take
from stanflow.derive.distributions import Density, density_of
from stanflow.derive.recognize.latents import imputed
from stanflow.derive.recognize.recognized import Recognized
from stanflow.derive.result import Outcome, Refusal
from stanflow.derive.syntax.flow import root
from stanflow.derive.tails import log_chance
from stanflow.derive.term import Term
from stanflow.errors import NotDerivableError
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
    """The rows of one quantity. The first of its `members` holds the events.

    `side` is 1 if it is censored on the right and -1 on the left. `times` are the values times
    `side`; where there is no event, the true one is strictly greater. If a censored integer may
    equal its value, `shift` is 1, and has been taken from its time.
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
        """Those of its densities and its tails, which an edit must change alike."""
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
    """One variable. `sides` are those of its rows, and `parameters` all that its law reads."""

    observed: Observed
    terms: list[Term]
    parameters: set[str]
    sides: Array
    mass: Array
    weights: Array


def read_censored(problem: Problem, draws: Draws, *, seed: int) -> Iterator[Censored | Unchecked]:
    """Each quantity whose replicates are not censored as its data are."""
    if not any(outcome.censored for outcome in problem.outcomes):
        return
    seen = problem.observations()
    for members in _quantities(problem, seen):
        outcomes, refusal = tuple(m.observed.outcome for m in members), problem.derivation.pointwise
        if obstacle := _obstacle(seen, members):
            yield Unchecked(outcomes, *obstacle)
        elif isinstance(refusal, Refusal):
            yield Unchecked(
                outcomes, f"the censored rows have no terms of their own: {refusal.reason}"
            )
        else:
            yield _read(problem, draws, members, seed)


def _member(problem: Problem, seen: Recognized, name: str) -> _Member | None:
    """Its predictors are what its distribution reads, which a flag or a limit is not."""
    own = [term for term, _ in seen.terms if term.owner and root(term.owner) == name]
    arguments = [value for term in own for call in _calls(seen, term) for value in call.args]
    arguments = [term.amount() for term in own] if seen.masses[name].flag else arguments
    law, read = laws(problem)[name].unscaled(), seen.flow.sources(*arguments)
    predictors = tuple(each for each in law.outcome.predictors if each in read)
    observed = observe_law(
        problem, replace(law, outcome=replace(law.outcome, predictors=predictors))
    )
    if observed is None:
        return None
    laid = terms.layout(problem)[name]
    rows = (each[laid.modelled] for each in (laid.censored, laid.mass, laid.weight))
    return _Member(observed, own, seen.known.parameters(*arguments), *rows)


def _quantities(problem: Problem, seen: Recognized) -> Iterator[list[_Member]]:
    """A variable that has only tails, as `y_cens`, goes with those that have its distribution."""
    members = [m for o in problem.outcomes if (m := _member(problem, seen, o.name))]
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


def _obstacle(seen: Recognized, members: list[_Member]) -> tuple[str, str] | None:
    """A reason and a remedy, unless these are independent rows that are censored on one side."""
    first, *others = members
    outcome, name = first.observed.outcome, f"`{first.observed.outcome.name}`"
    sides = np.concatenate([member.sides for member in members])
    mass = np.concatenate([member.mass for member in members])
    flag = "keep the events and the censored values in one variable, with a flag"
    if latent := imputed(seen):
        reason = f"the censored values `{latent.name}` are parameters"
        return reason, "integrate them out with `_lccdf` or `_lcdf`"
    if any(term.owner is None and _has_tail(seen, term) for term, _ in seen.terms):
        return "a tail probability in the likelihood belongs to no one row", flag
    if any((member.weights != 1).any() for member in members):
        return f"the likelihood of {name} is weighted and its replicates are not", ""
    if any(_is_truncated(seen, member) for member in members):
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


def _is_truncated(seen: Recognized, member: _Member) -> bool:
    """Whether it has `T[ , ]`, a tail taken away, or any other normaliser that is no constant."""
    name = member.observed.outcome.name
    if (mass := seen.masses[name]).flag:
        return any(find(Variable, mass.support)) or any(t.truncation for t in member.terms)
    completing = [term.value for term, _ in seen.terms if term.completes == name]
    cut = (term.truncation or (term.negative and _has_tail(seen, term)) for term in member.terms)
    return any(cut) or seen.known.varies(*completing)


def _calls(seen: Recognized, term: Term) -> Iterator[Density]:
    """The densities and the tail probabilities that a term is made of."""
    for call in find(Call, seen.known.feeding(term.value)):
        chance = log_chance(call)
        if density := chance.density if chance else density_of(call):
            yield density


def _has_tail(seen: Recognized, term: Term) -> bool:
    return any(call.kind != "density" for call in _calls(seen, term))


def _read(
    problem: Problem, draws: Draws, members: list[_Member], seed: int
) -> Censored | Unchecked:
    """The side and the limits are those under which replicates have the likelihood's own tails.

    So `_lccdf(y - 1)` of an integer means `y` or more, and a falling transform turns the side.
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
    few = sum(value[0].size for value in draws.values()) <= bins.FEW_PARAMETERS
    partitions = _partitions(observed, np.median(replicates, axis=0) if few else None)
    fair = tuple(p for p in partitions if not _tells_events(p, events))
    return replace(min(readings, key=lambda reading: reading[0])[1], partitions=fair)


def _probe(problem: Problem, draws: Draws, rows: Censored, seed: int) -> tuple[Array, Array]:
    """Many replicates at one draw, and the likelihood of each row there."""
    error = ""
    for draw in range(min(count(draws), _PROBED_DRAWS) or 1):
        made = [
            b for _, b in stream(problem, draws, np.full(_PROBES, draw), seed=seed, scaled=False)
        ]
        replicates, error = np.vstack([rows.select(b.values) for b in made]), made[0].error
        if (good := complete([replicates])).mean() > 0.95:
            log_lik = terms.pointwise(problem, take(draws, np.array([draw])))
            logs = np.hstack([m.select(log_lik[m.outcome.name]) for m in rows.members])[0]
            return replicates[good], np.exp(np.minimum(logs, 0))
    raise NotDerivableError(f"the replicates of `{rows.outcome.name}` failed. {error}".rstrip())


def _agree(hits: Array, chances: Array, trials: int) -> bool:
    """Whether binomial counts have these chances, row by row and in all."""
    tails = np.minimum(bdtr(hits, trials, chances), bdtrc(hits - 1, trials, chances))
    gap, variance = (hits - trials * chances).sum(), (trials * chances * (1 - chances)).sum()
    each = (tails * len(hits) > _PROBE_CHANCE).all()
    return bool(each and abs(gap) <= _PROBE_SDS * (np.sqrt(variance) + 1))


def _partitions(members: tuple[Observed, ...], prediction: Array | None) -> list[bins.Partition]:
    """Rows in several variables share a grouping or a predictor where each has just one such."""
    first, groupings = members[0], members[0].groupings
    predictors = first.predictors
    if len(members) > 1:
        alike = (
            [g for m in members for g in m.groupings if g.size == own.size] for own in groupings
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
    found = [bins.by_group(grouping) for grouping in groupings]
    found += [bins.by_value(title, x, "predictor") for title, x in predictors.items()]
    varies = any(member.outcome.predictors for member in members)
    if prediction is not None and varies and not groupings and len(predictors) != 1:
        found.append(bins.by_value("the predicted median", prediction, "fitted"))
    return [partition for partition in found if len(partition.labels) > 1]


def _tells_events(partition: bins.Partition, events: Array) -> bool:
    """Whether the parts say which rows are censored, as a status does. No replicate keeps that."""
    shares = np.bincount(partition.codes, events) / partition.counts
    return bool(not events.all() and np.isin(shares, (0, 1)).all())
