"""Options that the public calls share with the checks behind them. It is quick to import."""

from typing import Any, TypedDict

EVIDENCE_MCSE = 0.01
EVIDENCE_DRAWS = 100_000
MEASURED = 100


class RefitSettings(TypedDict, total=False):
    """NUTS's settings for refits. Those not given follow the fit's."""

    seed: int
    chains: int
    draws: int
    warmup: int
    thin: int
    inits: Any
    adapt_delta: float
    max_treedepth: int
    metric: str
    reparameterize: bool
    progress: bool
