"""A search for modes that the draws miss. Bridge sampling would leave them out, with no sign."""

import math

import numpy as np

from stanflow.arrays import Array, Draws
from stanflow.errors import NotDerivableError
from stanflow.inference import mode
from stanflow.inference.nuts import mode_search, scale_modes
from stanflow.inference.nuts.coordinates import AsWritten
from stanflow.problem import Problem
from stanflow.wording import share

MOST_MISSED = 0.01  # of the posterior, which is also about the error in the log evidence
_GRADIENTS = 1_000_000  # for the climbs to the modes of the scales


def require_no_missed_mode(problem: Problem, points: Array, log_integral: float, seed: int) -> None:
    """Refuse unconstrained draws if peaks that none of them is near hold part of the posterior.

    `log_integral` is that of the evaluator's density, over the modes that the draws do cover.
    """
    evaluator = problem.evaluator()
    few = points[:: len(points) // 50 + 1]
    known = few[evaluator.log_densities(few).argmax()]
    peaks = mode_search.distant_peaks(
        AsWritten(problem), known[None], points.std(axis=0), seed, thorough=True
    )
    missed = [p for p in peaks if not mode.is_within(points, p)]
    log_volume = evaluator.size / 2 * math.log(2 * math.pi)
    log_missed = np.logaddexp.reduce([peak.log_mass + log_volume for peak in missed])
    part = math.exp(log_missed - np.logaddexp(log_missed, log_integral))
    if part > MOST_MISSED:
        raise _refusal(
            _place(evaluator.constrain(missed[0].point[None])),
            part,
            "Fit again with `inits` there, or, if the modes only swap labels, declare the "
            "components `ordered`.",
        )


def require_no_missed_scale(coordinates: AsWritten, values: Draws, chains: int) -> None:
    """Refuse draws that miss a mode of a group-level scale, in a model of any size."""
    survey = scale_modes.survey(coordinates, values, chains, _GRADIENTS)
    if survey and survey.missed and survey.missed_share > MOST_MISSED:
        place = f" at {survey.place(survey.missed[0])}"
        raise _refusal(place, survey.missed_share, "Choose a prior on the scale of the data.")
    if survey and survey.unfinished:
        raise NotDerivableError(
            "the evidence cannot be estimated: a group-level scale may have a mode that the draws "
            "miss, and the search for one did not finish. Compare the models by cross-validation."
        )


def _refusal(place: str, part: float, remedy: str) -> NotDerivableError:
    return NotDerivableError(
        f"the evidence cannot be estimated: the draws miss a mode{place}, and about "
        f"{share(part)} of the posterior with it. {remedy}"
    )


def _place(values: Draws) -> str:
    """The first few scalar parameters of one draw, for a sentence."""
    scalars = [f"`{name}` = {value[0]:.4g}" for name, value in values.items() if value.ndim == 1]
    return f" at {', '.join(scalars[:3])}" if scalars else ""
