"""stanli's own NUTS. This runs in its worker."""

import io
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout, suppress
from functools import cached_property
from typing import Any

import numpy as np

from stanflow.arrays import Array
from stanflow.engines.columns import Shapes, shapes_of, split, to_json
from stanflow.engines.run import Sampler, parallel_chains, sampler_stats, starts
from stanflow.engines.stanli import interpreter
from stanflow.engines.workers.serving import notify
from stanflow.errors import EngineError

_ATTEMPTS = 100


class Nuts:
    """A `stanli.Model`, which samples."""

    def __init__(self, code: str, data: str, seed: int) -> None:
        import stanli

        interpreter.library()
        self._arguments = code, data, seed
        with warnings.catch_warnings(record=True) as notices:
            warnings.simplefilter("always", RuntimeWarning)
            try:
                self._model = stanli.Model(mir=interpreter.translate(code), data=data, seed=seed)
            except RuntimeError as error:
                raise interpreter.refusal(error) from None
        self._notice = " ".join(text for n in notices if "stanli" in (text := str(n.message)))

    def describe(self) -> tuple[int, str]:
        """The length of an unconstrained point, and what stanli has to say about the program."""
        return self._model.n_unconstrained, self._notice

    def sample(
        self, sampler: Sampler, declared: Sequence[str], progress: bool
    ) -> tuple[Array, Shapes, dict[str, Array]]:
        """A row for each draw, the variables in it, and the sampler's statistics."""
        import stanli

        radius, given = starts(sampler.inits, sampler.chains)
        points = self._starts(sampler, declared) if any(given) else None
        refresh = max(1, (sampler.warmup + sampler.draws * sampler.thin) // 50) if progress else 0
        with redirect_stdout(_Progress()):
            fit = self._run(sampler, inits=points, init_radius=radius, refresh=refresh)
        header = ",".join(name.replace(",", ".") for name in fit.names)
        columns = np.moveaxis(fit.sampler_stats, -1, 0)
        return (
            fit.draws().reshape(sampler.chains * sampler.draws, -1),
            shapes_of(header.replace("[", ".").replace("]", "")),
            sampler_stats(dict(zip(stanli.SAMPLER_COLUMNS, columns, strict=True))),
        )

    def advance(self, sampler: Sampler, points: Array, columns: int) -> tuple[Array, ...]:
        """Run from `points`: each iteration's first `columns` and statistics, and step sizes."""
        fit = self._run(sampler, inits=points, save_warmup=True, refresh=0)
        draws = np.ascontiguousarray(fit.draws()[..., :columns])
        names = ("lp__", "divergent__", "accept_stat__")
        return draws, *(fit[name].reshape(draws.shape[:2]) for name in names), fit.step_size

    def log_densities_and_gradients(self, points: Array) -> tuple[Array, Array]:
        values, gradients = np.full(len(points), -np.inf), np.full(points.shape, np.nan)
        for k, point in enumerate(points):
            with suppress(RuntimeError):
                values[k], gradients[k] = self._model.log_prob_grad(point)
        return values, gradients

    def _run(self, sampler: Sampler, **options: Any) -> Any:
        try:
            return self._model.sample(
                chains=sampler.chains,
                parallel_chains=parallel_chains(sampler.chains),
                threads_per_chain=sampler.threads or 1,
                seed=sampler.seed,
                warmup=sampler.warmup,
                samples=sampler.draws * sampler.thin,
                thin=sampler.thin,
                delta=sampler.adapt_delta,
                max_depth=sampler.max_treedepth,
                metric=sampler.metric,
                inv_metric=sampler.inv_metric,
                step_size=sampler.step_size,
                adapt_engaged=sampler.adapts,
                **options,
            )
        except RuntimeError as error:
            raise EngineError(f"the sampler failed: {interpreter.reason(error)}") from None

    @cached_property
    def _transforms(self) -> interpreter.Interpreter:
        return interpreter.Interpreter(*self._arguments)

    def _starts(self, sampler: Sampler, declared: Sequence[str]) -> Array:
        """Unconstrained starting points; parameters without a given value start at random."""
        radius, given = starts(sampler.inits, sampler.chains)
        rng = np.random.default_rng(sampler.seed)

        def at_random() -> dict[str, Array]:
            point = rng.uniform(-radius, radius, (1, self._transforms.size))
            blocks: list[tuple[int, Array]] = []
            self._transforms.constrain(point, False, False, [], blocks.append)
            return split(blocks[0][1][0], self._transforms.shapes(False, False))

        def complete(values: Mapping[str, Any]) -> Array:
            why, all_given = "the log density is not finite there", values.keys() >= set(declared)
            for _ in range(1 if all_given else _ATTEMPTS):
                row = values if all_given else {**at_random(), **values}
                try:
                    point = self._model.unconstrain(to_json({n: row.get(n, []) for n in declared}))
                except ValueError as error:
                    why = interpreter.reason(error)
                    continue
                with suppress(RuntimeError):
                    if np.isfinite(self._model.log_prob_grad(point)[0]):
                        return np.asarray(point)
            raise EngineError(f"the sampler cannot start from the given inits: {why}")

        return np.array([complete(values) for values in given])


class _Progress(io.StringIO):
    """Hands the progress that stanli prints to the parent, as a chain's position and its line."""

    def write(self, text: str) -> int:
        if match := re.match(r"Chain \[(\d+)\]", text):
            notify((int(match[1]) - 1, text))
        return len(text)
