"""A case for each function of Stan's library, from the signatures that stanc lists."""

import random
import re
import subprocess
from collections import defaultdict
from contextlib import suppress
from functools import cache

import numpy as np

from stanflow.engines.toolchain.installation import require
from stanflow.errors import StanflowError

from . import frame
from .comparison import generated_by_stanli, interpreter
from .frame import Case

_SIGNATURES, _TRIES = 3, 20
_VECTORS = ("w[{k}]", "w[{k}]", "o[{k}]", "(o[{k}] + 3)")
_VALUES = {
    "int": ("1", "2", "N", "groups[{k}]", "flags[{k}]", "counts[{k}]"),
    "real": ("u[{j}]", "u[{j}]", "big[{j}]", "p[{j}]"),
    "vector": _VECTORS,
    "row_vector": tuple(f"{vector}'" for vector in _VECTORS),
    "matrix": ("S[1]", "S[2]", "L", "R", "[w[1]', w[2]', w[3]']"),
    "array[] int": ("flags", "groups", "counts"),
    "array[] real": tuple(f"to_array_1d({vector})" for vector in _VECTORS),
    "array[] vector": ("w", "o"),
    "array[] row_vector": ("{{w[1]', w[2]', w[3]'}}",),
}
_DIGESTS = {
    "int": "{}",
    "real": "{}",
    "array[] vector": "digest(({})[2])",
    "array[] row_vector": "digest(({})[2]')",
    "array[,] real": "digest(to_vector(to_matrix({})))",
} | dict.fromkeys(
    ("vector", "row_vector", "matrix", "array[] int", "array[] real"), "digest(to_vector({}))"
)
_SIZED = {"array[]": "array[3]", "vector": "vector[3]", "matrix": "matrix[3, 3]"}


@cache
def signatures():
    """By name, the argument and return types of those that the frame has values for."""
    stanc = require().cmdstan / "bin" / "stanc"
    listed = subprocess.check_output([stanc, "--dump-stan-math-signatures"], text=True)
    found = defaultdict(list)
    for name, arguments, returned in re.findall(r"(?m)^(\w+)\((.*)\) => (.*)$", listed):
        kinds = [kind for kind in arguments.split(", ") if kind]
        # test_integer_arrays.py covers the real functions of an array of integers.
        if name.endswith("_jacobian") or (arguments, returned) == ("array[] int", "array[] real"):
            continue
        if re.fullmatch(r"gp_\w+_cov", name) and kinds[-1] != "real":  # not cleared
            continue
        if returned in _DIGESTS and all(kind.removeprefix("data ") in _VALUES for kind in kinds):
            found[name].append((kinds, returned))
    return found


def case(name):
    """Calls with valid arguments: of all its signatures, or of the plainest and a few others."""
    choose = random.Random(name)
    known = sorted(
        signatures()[name], key=lambda s: sum(k != "real" for k in s[0]) + len(str(s)) / 99
    )
    most = frame.OUTPUTS if len(known) <= frame.OUTPUTS else _SIGNATURES
    others = choose.sample(known[1:], min(len(known) - 1, 2 * most))
    calls = []
    for kinds, returned in (known[0], *others):
        if len(calls) < most and (found := _valid(name, kinds, returned, choose)):
            calls.append((found, returned))
    lines = [_statement(name, *call, slot) for slot, call in enumerate(calls, 1)]
    if name.endswith("_rng"):
        return Case(name, in_generated="\n".join(lines))
    return Case(name, "\n".join(lines), in_model=_tildes(name, calls))


def _valid(name, kinds, returned, choose):
    """Arguments at which stanli gives a finite value, in the first block where it has the call."""
    points, (data, *_) = frame.setting()
    for _ in range(_TRIES):
        arguments = [_value(kind, choose) for kind in kinds]
        trial = Case(name, _statement(name, arguments, returned, 1))
        with suppress(StanflowError):
            ours = interpreter(
                trial.alone("generated" if "_rng" in name else "model"), data, cleared=False
            )
            if ours and "_rng" not in name:
                values = ours.log_densities(points[:2])
            elif ours := ours or interpreter(trial.alone("data"), data, cleared=False):
                values = generated_by_stanli(ours, points[:2])
            else:
                return None
            if np.isfinite(values).all():
                return arguments or [""]
    return None


def _value(kind, choose):
    text = choose.choice(_VALUES[kind.removeprefix("data ")])
    text = text.format(j=choose.randint(1, 6), k=choose.randint(1, 3))
    return frame.as_data(text) if kind.startswith("data ") or choose.random() < 0.25 else text


def _statement(name, arguments, returned, slot):
    first, *rest = arguments or [""]
    bar = " | " if re.search(r"_(lp[dm]f|l?c?cdf)(_unnorm)?$", name) else ", " * bool(rest)
    call = f"{name}({first}{bar}{', '.join(rest)})"
    if not name.endswith("_rng"):
        return f"out[{slot}] = {_DIGESTS[returned].format(call)};"
    declared = re.sub(r"array\[\]|vector|matrix", lambda kind: _SIZED[kind[0]], returned)
    return f"{{ {declared} drawn = {call}; out[{slot}] = {_DIGESTS[returned].format('drawn')}; }}"


def _tildes(name, calls):
    """A density is also written with `~`, and with `T[,]` where it has both tails."""
    family, _, kind = name.rpartition("_")
    if kind not in ("lpdf", "lpmf") or not calls:
        return ""
    lines = [f"{y} ~ {family}({', '.join(rest)});" for (y, *rest), _ in calls[:2]]
    (y, *rest), _ = calls[0]
    if all(f"{family}_{tail}" in signatures() for tail in ("lcdf", "lccdf")) and family != "wiener":
        ends = (f"{y}, ", f", {y}") if kind == "lpmf" else (f"{y} - 1e-3, {y} + 1e-3", f", {y}")
        lines += [f"{y} ~ {family}({', '.join(rest)}) T[{end}];" for end in ends]
    return "\n".join(lines)
