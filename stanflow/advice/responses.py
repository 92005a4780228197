"""How a likelihood's location and scale answer to each parameter, found by running the program.

A coefficient's column of the design is thus known however the program spells it: in a loop, in a
matrix, or through transformed data.
"""

from dataclasses import replace

import numpy as np

from stanflow import engines
from stanflow.advice.faults import NoEditError
from stanflow.advice.scales import ANATOMY, Link, anatomy, linked
from stanflow.advice.uses import Use, named_in
from stanflow.arrays import Array, Draws
from stanflow.derive.syntax.build import code
from stanflow.derive.syntax.flow import expand, root
from stanflow.derive.syntax.scope import Scope, is_constrained, shape
from stanflow.language import to_stan
from stanflow.language import tree as t
from stanflow.language.walk import find
from stanflow.problem import Problem

_LOCATION, _SCALE = "stanflow_location", "stanflow_scale"
_STEPS = (1.0, 1e-3, 1e-6)
_SATURATED = 15
_NEARBY = 1e-3
_MOST_VALUES = 20_000_000


class Responses:
    """`origin` is a draw with every unbounded parameter at 0.

    `populations` are the priors that have a location and a scale, by the parameter they describe.
    """

    def __init__(self, problem: Problem, outcome: str, use: Use) -> None:
        self.parts = anatomy(use.family)
        self.populations = _populations(problem.program)
        text = to_stan(_recording(problem, outcome, use, self.populations))
        self.evaluator = engines.Evaluator(
            text, problem.data, seed=problem.data_seed, fallback=False
        )
        drawn = self.evaluator.constrain(np.outer([0, _NEARBY], np.ones(self.evaluator.size)))
        free = {d.name for d in problem.program.parameters if not is_constrained(d.type)}
        self.origin = {name: value[:1] * (name not in free) for name, value in drawn.items()}
        self._nearby = {
            name: self.origin[name] + _NEARBY if name in free else value[1:]
            for name, value in drawn.items()
        }
        location = self._at(self.origin)[_LOCATION][0]
        self.rows = np.isfinite(location)
        if not self.rows.any():
            raise NoEditError
        self.location = linked(location[self.rows], self.link)

    @property
    def link(self) -> Link:
        """What takes the location to the scale on which effects add up."""
        return "identity" if self.parts.linear else self.parts.link

    def columns(self, name: str, link: Link, *, together: bool, given: Draws) -> Array | None:
        """(element, row): the slopes of the linked location, or None if they are not constant.

        With `together` all the elements move as one. `given` holds some other parameters fixed.
        """
        here = self._slopes(name, link, together, self.origin | given)
        if here is None:
            return None
        there = self._slopes(name, link, together, self._nearby | given)
        if there is None or np.abs(there - here).max() > _NEARBY / 100 * np.abs(here).max():
            return None
        return here

    def _slopes(self, name: str, link: Link, together: bool, start: Draws) -> Array | None:
        size = start[name][0].size
        if not together and size * len(self.rows) > _MOST_VALUES:
            return None
        ways = np.ones((1, size)) if together else np.eye(size)
        columns = np.full((len(ways), self.rows.sum()), np.nan)
        for step in _STEPS:
            moves = step * np.concatenate([0 * ways[:1], ways, 2 * ways])
            values = start[name] + moves.reshape(len(moves), *start[name].shape[1:])
            location = linked(self._at(start | {name: values})[_LOCATION][:, self.rows], link)
            with np.errstate(invalid="ignore"):
                once, twice = np.split(location[1:] - location[0], 2)
            limit = np.inf if link == "identity" else _SATURATED
            new = (np.abs(twice).max(axis=1) < limit) & np.isnan(columns[:, 0])
            error = np.abs(twice[new] - 2 * once[new]).max(axis=1)
            if np.any(error > 1e-4 * np.abs(twice[new]).max(axis=1)):
                return None
            columns[new] = once[new] / step
            if np.isfinite(columns).all():
                return columns
        return None

    def scales(self, name: str, values: Array, of: str = "") -> Array:
        """The mean scale when all the elements of a parameter take each of the `values`.

        It is the likelihood's scale, or else that of the population `of` a parameter.
        """
        draws = np.concatenate([np.full_like(self.origin[name], value) for value in values])
        recorded = self._at(self.origin | {name: draws})
        return np.asarray(
            recorded[f"{_SCALE}_{of}"] if of else recorded[_SCALE][:, self.rows].mean(1)
        )

    def _at(self, draws: Draws) -> Draws:
        size = max(map(len, draws.values()))
        whole = {name: np.broadcast_to(v, (size, *v.shape[1:])) for name, v in draws.items()}
        return self.evaluator.generate(whole).values


def _populations(program: t.Program) -> dict[str, Use]:
    declared = {declaration.name for declaration in program.parameters}
    return {
        name: use
        for use in named_in(program.model)
        if use.variate is not None and (name := root(use.variate) or "") in declared
        if (parts := ANATOMY.get(use.family)) and parts.link == "identity" and parts.scale
    }


def _recording(problem: Problem, outcome: str, use: Use, populations: dict[str, Use]) -> t.Program:
    """The program that generates the use's location and scale by row, and populations' scales."""
    program, parts, scope = problem.program, anatomy(use.family), Scope(problem.program)
    if use.rows is None:
        raise NoEditError
    for declaration in find(t.Declaration, program.model):
        scope.add(declaration)
    (size,) = shape(problem.declarations[outcome].type)
    declared, records = list[t.Statement](), list[tuple[t.Statement, t.Statement]]()
    for name, position in ((_LOCATION, parts.location), (_SCALE, parts.scale)):
        declared += code(f"vector[N] {name} = rep_vector(not_a_number(), N);", N=size)
        if position is not None:
            value, place = use.args[position], t.Variable(name)
            if scope.rank(value):
                value = t.Call("to_vector", (value,))
            elif not use.rows:
                value = t.Call("rep_vector", (value, size))
            target = t.Index(place, use.rows) if use.rows else place
            records.append((use.statement, t.Assignment(target, "=", value)))
    for member, prior in populations.items():
        name, value = f"{_SCALE}_{member}", prior.args[anatomy(prior.family).scale or 0]
        declared += code(f"real {name} = not_a_number();")
        if not scope.rank(value):
            records.append((prior.statement, t.Assignment(t.Variable(name), "=", value)))

    def recorded(statement: t.Statement) -> list[t.Statement]:
        return [record for place, record in records if place is statement]

    body = expand(expand(program.model, t.Tilde, recorded), t.Increment, recorded)
    return replace(program, model=(), generated_quantities=(*declared, t.Block(body)))
