"""stanli's fusion of repeated statements, which can be wrong. This runs in its worker.

Where each repetition reads a row, a slice or a gather, stanli 0.24 can pair the elements of the
fused operands in different orders. The density is then finite and wrong.
"""

import os
from functools import lru_cache

import numpy as np

from stanflow.arrays import Array
from stanflow.engines.stanli.interpreter import Interpreter
from stanflow.errors import StanflowError

_SWITCHES = ("STANLI_NO_REROLL", "STANLI_NO_PARTITION")
_SPREADS = (0.1, 0.5, 2.0)


def allow(fused: bool) -> None:
    """Say whether the models that are built from now on are fused."""
    for switch in _SWITCHES:
        if fused:
            os.environ.pop(switch, None)
        else:
            os.environ[switch] = "1"


@lru_cache(maxsize=4)
def is_harmless(code: str, data: str, seed: int) -> bool:
    """Whether fusion leaves the density, its gradient and the outputs as they are.

    A wrong order shows at any random point that has a density.
    """
    try:
        plain, fused = (_values(code, data, seed, fused=each) for each in (False, True))
    except StanflowError:
        return False
    agree = np.allclose(plain, fused, rtol=1e-9, atol=1e-9, equal_nan=True)
    return bool(agree and np.isfinite(plain[:, 0]).any())


def _values(code: str, data: str, seed: int, *, fused: bool) -> Array:
    allow(fused)
    model, outputs = Interpreter(code, data, seed), list[Array]()
    points = np.random.default_rng(0).uniform(-1, 1, (len(_SPREADS), model.size))
    points *= np.array(_SPREADS)[:, None]
    model.constrain(points, True, True, [seed], lambda note: outputs.append(note[1].copy()))
    return np.column_stack([*model.log_densities_and_gradients(points), np.vstack(outputs)])
