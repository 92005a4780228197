"""A fitted problem in a form that takes other rows, and ways to give it some."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from stanflow.derive.scope import shape
from stanflow.inference.draws import Array, Draws
from stanflow.language.tree import Variable
from stanflow.problem import Problem

type Data = dict[str, Any]


@dataclass(frozen=True)
class Carried:
    """`problem` has the rewritten program, on the data of the `fitted` one.

    `size` counts its rows, and `groups` are the sizes that unseen groups may add to. Of those, the
    `exchangeable` ones count groups whose codes mean nothing.
    """

    fitted: Problem
    problem: Problem
    size: str
    groups: frozenset[str] = frozenset()
    exchangeable: frozenset[str] = frozenset()

    def axes(self, name: str, size: str) -> list[int]:
        """The axes of a variable that `size` counts."""
        sizes = shape(self.problem.declarations[name].type)
        return [axis for axis, own in enumerate(sizes) if own == Variable(size)]

    @property
    def row_wise(self) -> list[str]:
        return [d.name for d in self.problem.program.data if self.axes(d.name, self.size)]

    def take(self, data: Mapping[str, Any], rows: Array) -> Data:
        """`data` with only these rows."""
        taken: Data = {self.size: len(rows)}
        for name in self.row_wise:
            taken[name] = data[name]
            for axis in self.axes(name, self.size):
                taken[name] = np.take(taken[name], rows, axis)
        return {**data, **taken}

    def join(self, first: Mapping[str, Any], second: Mapping[str, Any]) -> Data:
        """`second`, with the rows of `first` before its own."""
        joined = {
            name: np.concatenate([first[name], second[name]], self.axes(name, self.size)[0])
            for name in self.row_wise
        }
        return {**second, **joined, self.size: first[self.size] + second[self.size]}

    def copied_data(self) -> Data:
        """The fitted rows, each in an unseen copy of its exchangeable groups."""
        data, indexes = dict(self.problem.data), self.problem.binding.indexes
        for name, size in indexes.items():
            if size in self.exchangeable and name in data:
                data[name] = np.where(data[name] > 0, data[name] + data[size], data[name])
        for size in self.exchangeable:
            for declaration in self.problem.program.data:
                name = declaration.name
                for axis in self.axes(name, size):
                    known = self.problem.data[name] if name in indexes else data[name]
                    data[name] = np.concatenate([known, data[name]], axis)
            data[size] *= 2
        return data

    def copied_draws(self, draws: Draws) -> Draws:
        """Each copy of a group has the effects of its original."""
        copied = dict(draws)
        for name in draws.keys() & self.problem.declarations.keys():
            for size in self.exchangeable:
                for axis in self.axes(name, size):
                    copied[name] = np.concatenate([copied[name]] * 2, axis + 1)
        return copied
