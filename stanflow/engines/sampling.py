"""The choice between the two engines."""

from collections.abc import Mapping
from typing import Any

from stanflow.engines import stanli_nuts
from stanflow.engines.columns import to_json
from stanflow.engines.run import Run, Sampler


def prepare(code: str, engine: str = "cmdstan") -> None:
    """Start building `code` in the background, if `engine` needs that; `sample` joins the build."""


def sample(
    code: str,
    data: Mapping[str, Any],
    sampler: Sampler,
    *,
    engine: str = "cmdstan",
    progress: bool = True,
) -> Run:
    """Run NUTS on the program as written."""
    return stanli_nuts.sample(code, to_json(data), sampler, progress=progress)
