"""The choice between the two engines."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from stanflow.engines import cmdstan, stanli_nuts
from stanflow.engines.cache import build
from stanflow.engines.room import require_room_for_draws
from stanflow.engines.run import Run, Sampler
from stanflow.errors import StanflowError
from stanflow.language import parse

_SAMPLERS = {"cmdstan": cmdstan.sample, "stanli": stanli_nuts.sample}


def prepare(code: str, engine: str = "cmdstan") -> threading.Thread | None:
    """Start building `code` in the background, if `engine` needs that; `sample` joins the build."""

    def quietly() -> None:
        with suppress(StanflowError):  # `sample` meets the same error, and raises it
            build(code)

    if engine != "cmdstan":
        return None
    thread = threading.Thread(target=quietly, name="stanflow-build", daemon=True)
    thread.start()
    return thread


def sample(
    code: str,
    data: Mapping[str, Any],
    sampler: Sampler,
    *,
    engine: str = "cmdstan",
    progress: bool = True,
) -> Run:
    """Run NUTS on the program as written."""
    if engine not in _SAMPLERS:
        raise StanflowError(f"unknown engine {engine!r}: use 'cmdstan' or 'stanli'")
    require_room_for_draws(parse(code), data, sampler.chains * sampler.draws)
    return _SAMPLERS[engine](code, data, sampler, progress=progress)
