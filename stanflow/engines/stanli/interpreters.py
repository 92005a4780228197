"""The stanli interpreters that one program needs, each built when it is first asked for."""

from contextlib import suppress
from functools import cached_property

import numpy as np

from stanflow.arrays import Array
from stanflow.derive.syntax.scope import plain
from stanflow.engines.columns import Shapes, split
from stanflow.engines.stanli.clearance.rewrites import without_generated, without_transforms
from stanflow.engines.stanli.hosted import HostedInterpreter, Inputs, for_transforms
from stanflow.engines.stanli.interpreter import CannotRunError
from stanflow.errors import StanflowError
from stanflow.language import parse


class Interpreters:
    """Interpreters for the `whole` program, its `density` and its parameters' `transforms`.

    Each is None if stanli cannot run that much. With `transforms_only`, the first two are.
    """

    def __init__(self, code: str, inputs: Inputs, *, transforms_only: bool = False) -> None:
        self._code, self._inputs, self._transforms_only = code, inputs, transforms_only
        # Unconstraining this many values takes about as long as building `_untransformed`.
        self._values_before_shortcut = 50_000 + 3 * len(inputs.json)
        self.whole: HostedInterpreter | None = None
        try:
            if not transforms_only:
                self.whole = HostedInterpreter(code, inputs).require_outputs()
        except CannotRunError:
            if not inputs.fallback:
                raise

    @cached_property
    def density(self) -> HostedInterpreter | None:
        if not self._transforms_only:
            with suppress(CannotRunError):
                return self.whole or HostedInterpreter(without_generated(self._code), self._inputs)
        return None

    @cached_property
    def transforms(self) -> HostedInterpreter | None:
        """Only stanli can do this: CmdStan has no call that maps between the two scales."""
        with suppress(CannotRunError):
            return self.density or for_transforms(self._code, self._inputs)
        return None

    def shortcut(self, rows: Array, parameters: Shapes) -> tuple[HostedInterpreter, Array] | None:
        """An interpreter that takes these draws without unconstraining them, and its points.

        It is None until enough values have been asked for to repay building it.
        """
        self._values_before_shortcut -= rows.size
        if self._values_before_shortcut > 0 or not rows.size or self._untransformed is None:
            return None
        # A point holds arrays last index fastest, but each matrix in them column by column.
        matrices = {d.name for d in parse(self._code).parameters if plain(d.type).name == "matrix"}
        blocks = [
            (value.swapaxes(-1, -2) if name in matrices else value).reshape(len(rows), -1)
            for name, value in split(rows, parameters).items()
        ]
        return self._untransformed, np.ascontiguousarray(np.hstack(blocks))

    @cached_property
    def _untransformed(self) -> HostedInterpreter | None:
        with suppress(StanflowError):
            return HostedInterpreter(without_transforms(self._code), self._inputs).require_outputs()
        return None
