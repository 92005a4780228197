"""How a likelihood's location and scale answer to each parameter, found by running the program.

A coefficient's column of the design is thus known however the program spells it: in a loop, in a
matrix, or through transformed data.
"""

from dataclasses import replace

import numpy as np

from stanflow import engines
from stanflow.advice.faults import NoEditError
from stanflow.advice.scales import Link, anatomy, linked
from stanflow.advice.uses import Use
from stanflow.arrays import Array, Draws
from stanflow.derive.syntax.build import code
from stanflow.derive.syntax.flow import expand
from stanflow.derive.syntax.scope import Scope, is_constrained, shape
from stanflow.language import to_stan
from stanflow.language import tree as t
from stanflow.language.walk import find
from stanflow.problem import Problem

_LOCATION, _SCALE = "stanflow_location", "stanflow_scale"
_STEPS = (1.0, 1e-3, 1e-6)
_SATURATED = 15
_MOST_VALUES = 20_000_000


class Responses:
    """`origin` is a draw with every unbounded parameter at 0."""

    def __init__(self, problem: Problem, outcome: str, use: Use) -> None:
        self.parts = anatomy(use.family)
        text = to_stan(_recording(problem, outcome, use))
        self.evaluator = engines.Evaluator(
            text, problem.data, seed=problem.data_seed, fallback=False
        )
        drawn = self.evaluator.constrain(np.zeros((1, self.evaluator.size)))
        free = {d.name for d in problem.program.parameters if not is_constrained(d.type)}
        self.origin = {name: value * (name not in free) for name, value in drawn.items()}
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
        """(element, row): the slopes of the linked location, or None if it is not linear.

        With `together` all the elements move as one. `given` replaces values of the origin.
        """
        start = self.origin | given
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

    def scales(self, name: str, values: tuple[float, ...]) -> Array:
        """The mean scale when all the elements of a parameter take each of the `values`."""
        draws = np.concatenate([np.full_like(self.origin[name], value) for value in values])
        return np.asarray(self._at(self.origin | {name: draws})[_SCALE][:, self.rows].mean(axis=1))

    def _at(self, draws: Draws) -> Draws:
        size = max(map(len, draws.values()))
        whole = {name: np.broadcast_to(v, (size, *v.shape[1:])) for name, v in draws.items()}
        return self.evaluator.generate(whole).values


def _recording(problem: Problem, outcome: str, use: Use) -> t.Program:
    """The program whose generated quantities are the use's location and scale at each row."""
    program, parts, scope = problem.program, anatomy(use.family), Scope(problem.program)
    if use.rows is None:
        raise NoEditError
    for declaration in find(t.Declaration, program.model):
        scope.add(declaration)
    (size,) = shape(problem.declarations[outcome].type)
    declared, records = list[t.Statement](), list[t.Statement]()
    for name, position in ((_LOCATION, parts.location), (_SCALE, parts.scale)):
        declared += code(f"vector[N] {name} = rep_vector(not_a_number(), N);", N=size)
        if position is not None:
            value, place = use.args[position], t.Variable(name)
            if scope.rank(value):
                value = t.Call("to_vector", (value,))
            elif not use.rows:
                value = t.Call("rep_vector", (value, size))
            records.append(
                t.Assignment(t.Index(place, use.rows) if use.rows else place, "=", value)
            )
    body = expand(program.model, t.Tilde, lambda s: records * (s is use.statement))
    body = expand(body, t.Increment, lambda s: records * (s is use.statement))
    return replace(program, model=(), generated_quantities=(*declared, t.Block(body)))
