"""Whether a run's draws can fit in memory, judged from the declarations alone."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from stanflow.binding.data_block.conform import expected_shape
from stanflow.binding.memory_limit import BYTES_PER_VALUE, require_memory
from stanflow.language import tree
from stanflow.language.walk import declared_by

_SAMPLER_COLUMNS = 7


def require_memory_for_draws(
    program: tree.Program, data: Mapping[str, Any], draws: int, dropped: Collection[str] = ()
) -> None:
    """Refuse `draws` draws of what `program` writes, less the `dropped`, if they cannot be held."""
    written = (*program.parameters, *program.transformed_parameters, *program.generated_quantities)
    counts = {name: n for name, n in sizes(written, data).items() if name not in dropped}
    width = sum(counts.values()) + _SAMPLER_COLUMNS
    advice = "Ask for fewer draws; `thin` runs a long chain and keeps few."
    if width > draws:
        largest = max(counts, key=counts.__getitem__, default="")
        advice = (
            f"`{largest}` has {counts.get(largest, 0):,} values: check its size, or ask for fewer "
            "draws. `keep` names the transformed parameters and generated quantities to store, and "
            "stanflow derives log_lik and y_rep without keeping them."
        )
    require_memory(BYTES_PER_VALUE * width * draws, f"{draws:,} draws of {width:,} values", advice)


def sizes(statements: Iterable[tree.Statement], data: Mapping[str, Any]) -> dict[str, int]:
    """The number of values in each declared variable. A length that only Stan knows counts as 1."""
    return {
        name: math.prod(1 if n is None else max(n, 0) for n in expected_shape(d.type, data))
        for name, d in declared_by(statements).items()
    }
