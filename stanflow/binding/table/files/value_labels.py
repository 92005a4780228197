"""Reading numbers with value labels: which codes are quantities, and which only stand for words."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from stanflow.arrays import Array
from stanflow.binding.table.columns import Coded, is_scale, label
from stanflow.binding.table.notation import NUMBER

_NO_ANSWER = re.compile(
    r"\b(refus\w*|declined?|missing|unknown|skipped|(do(es)? ?n.?t|do(es)? not) (know|apply)"
    r"|can.?t (say|choose)|prefer not|not sure|no (answer|response|opinion|data)|inapplicable"
    r"|not (applicable|answered|asked|ascertained|available|known|recorded|stated)|n/a)\b"
    r"|^(dk|na|iap|niu)$",
    re.IGNORECASE,
)
_SENTINEL = re.compile(r"-\d+|9*[6-9]|9+\d|([5-8])\1+")  # -1, 8, 98, 995, 77
_LONGEST_RATING = 10  # steps, as from 0 to 10


def with_value_labels(values: Any, labels: Mapping[Any, str]) -> Any:
    """A column that gives its labels where labels are wanted, and its codes as numbers.

    Where most codes have a label it is a Categorical in the order of the codes, and an ordered
    one if they are evenly spaced points of a scale. Otherwise it is a column of numbers.
    """
    import pandas as pd

    if not labels:
        return values
    texts = _distinct(labels)
    if all(isinstance(code, str) for code in labels):
        named = pd.Series(values).map(lambda code: texts.get(code, code) or None)
        return pd.Categorical(named, list(dict.fromkeys([*texts.values(), *named.dropna()])))
    codes = np.asarray(values, dtype=float)
    observed = set(np.unique(codes[~np.isnan(codes)]).tolist())
    if not observed & set(texts):
        return codes
    texts = {float(code): text for code, text in texts.items()}
    unlabelled = observed - set(texts)
    rating = _rating(unlabelled, texts)
    points = {*observed, *texts, *rating}
    answers = {code for code in points if not _is_no_answer(code, texts)}
    scale = answers - _sentinels(answers)
    categorical = 2 * len(scale & set(texts)) > len(scale)
    if not categorical and scale != {0, 1}:
        scale = answers & {*unlabelled, *rating, *(c for c in texts if _spells_code(c, texts[c]))}

    def cell(code: float) -> Coded:
        text = texts.get(code, label(code))
        if code not in answers:
            return Coded(code, text, math.nan)
        other_number = NUMBER.fullmatch(text) and float(text) != code  # as Stata's encode leaves
        return Coded(code, text, code if code in scale and not other_number else None)

    if not categorical:
        return _numbers(codes, [cell(code) for code in observed - scale])
    levels = sorted(observed | scale)
    positions = np.where(np.isnan(codes), -1, np.searchsorted(levels, codes))
    cells = pd.Index(map(cell, levels), dtype=object)
    return pd.Categorical.from_codes(positions, cells, is_scale(cells))


def _distinct(labels: Mapping[Any, str]) -> dict[Any, str]:
    """The labels, with the code added to any label that several codes share."""
    texts = {code: label(text) or label(code) for code, text in labels.items()}
    uses = Counter(texts.values())
    return {c: text if uses[text] == 1 else f"{text} ({label(c)})" for c, text in texts.items()}


def _numbers(codes: Array, doubtful: Collection[Coded]) -> Array:
    cells = codes.astype(object) if doubtful else codes
    for cell in doubtful:
        cells[codes == cell.code] = cell
    return cells


def _is_no_answer(code: float, texts: Mapping[float, str]) -> bool:
    """Whether a code's label means nonresponse. In a binary variable, "refused" is an answer."""
    binary = set(texts) in ({0, 1}, {1, 2})
    return not binary and bool(_NO_ANSWER.search(texts.get(code, "")))


def _spells_code(code: float, text: str) -> bool:
    """Whether a label states its own code, as in 89 = '89 or older', or 0 = 'none'."""
    words = set(re.findall(r"-?\d+(?:\.\d+)?|\w+|\+", text.casefold()))
    if _SENTINEL.fullmatch(label(code)) and len(words) > 1:
        # Some surveys begin every label with its code, whatever it stands for.
        return label(code) in words and bool({"+", "or", "and", "over"} & words)
    return label(code) in words or (code == 0 and bool({"none", "never", "zero"} & words))


def _rating(unlabelled: Collection[float], texts: Mapping[float, str]) -> list[float]:
    """The points of a rating scale whose labelled ends enclose the codes without a label."""
    if not unlabelled or not all(code.is_integer() for code in (*unlabelled, *texts)):
        return []
    ends = [code for code in texts if not _is_no_answer(code, texts)]
    low = max((code for code in ends if code < min(unlabelled)), default=-math.inf)
    high = min((code for code in ends if code > max(unlabelled)), default=math.inf)
    near = max(min(unlabelled) - low, high - max(unlabelled)) <= 3
    if (near and high - low <= _LONGEST_RATING) or (low, high) == (0, 100):
        return [float(point) for point in range(int(low), int(high) + 1)]
    return []


def _sentinels(codes: set[float]) -> set[float]:
    """The codes, such as -9 and 99, that look like markers and lie apart from the other codes."""
    apart = {code for code in codes if _SENTINEL.fullmatch(label(code))}
    scale = codes - apart
    if len(scale) < 2:
        return set()
    step = np.diff(sorted(scale)).min()
    while joining := {code for code in apart if {code - step, code + step} & scale}:
        scale, apart = scale | joining, apart - joining
    return apart
