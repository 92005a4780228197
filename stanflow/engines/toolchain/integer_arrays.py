"""A workaround for CmdStan's real functions of integer arrays.

Stan Math computes `log(k)`, `sqrt(k)` and their like in integer arithmetic when `k` is an array
of integers, so the results are cut to whole numbers without any warning. Such an argument is
promoted to reals before the program is built. stanc says which arguments have that type.
"""

import re
import subprocess
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from stanflow.engines.toolchain.discovery import EXTENSION, Toolchain
from stanflow.errors import EngineError, ProgramError
from stanflow.language import Source, parse
from stanflow.language.tree import Binary, Call, Expr, Literal, Span
from stanflow.language.walk import find

# `ceil`, `floor` and `round` are right themselves, but hand integers on to the next function.
# stanc's optimiser turns `pow(k, 0.5)` into `sqrt(k)`, and `pow(k, 2)` into `square(k)`.
AFFECTED = {
    *("acos", "asin", "atan", "ceil", "cos", "cosh", "exp", "floor", "inv", "inv_cloglog"),
    *("inv_logit", "inv_sqrt", "inv_square", "log", "log10", "logit", "pow", "round", "sin"),
    *("sinh", "sqrt", "square", "tan", "tanh"),
}
# In stanc's typed syntax tree: an argument's label, then the type of the tuple that holds both.
_LABELLED_TYPE = re.compile(r"\(RealNumeral\s+(\d+)e-99\).*?\(UTuple\s+\((.*?U(?!Array)\w+)", re.S)


@lru_cache(maxsize=64)
def suspect_arguments(code: str) -> tuple[Span, ...]:
    """The arguments of affected functions that might be arrays of integers."""
    calls = (call for call in find(Call, parse(code)) if call.name in AFFECTED and call.args)
    return tuple(call.args[0].span for call in calls if _might_be_integers(call.args[0]))


def _might_be_integers(value: Expr) -> bool:
    """No binary operator of Stan's gives an array of integers."""
    is_real_call = isinstance(value, Call) and value.name in AFFECTED
    return not (is_real_call or isinstance(value, Binary | Literal))


def promote(code: str, toolchain: Toolchain, folder: Path) -> str:
    """`code` with each integer array `k` that an affected function takes as `pow(k, 1.0)`.

    That is exact, and works for any number of dimensions. Every line keeps its number.
    """
    if not (suspects := suspect_arguments(code)):
        return code
    text = Source.from_code(code).text
    types = _types(text, suspects, toolchain, folder)
    arrays = [span for span in suspects if re.search(r"UArray\s+UInt", types[span])]
    return _wrap(text, dict.fromkeys(arrays, ("pow(", ", 1.0)")))


def _types(text: str, spans: Sequence[Span], toolchain: Toolchain, folder: Path) -> dict[Span, str]:
    """stanc's type for each of these expressions.

    Its typed tree has no positions, so each `x` is labelled with its offset, as `(x, 12e-99).1`.
    """
    stanc, file = toolchain.cmdstan / "bin" / f"stanc{EXTENSION}", folder / "labelled.stan"
    if not stanc.exists():
        raise EngineError(f"{stanc} is missing. Run `make build` in {toolchain.cmdstan}.")
    labels = {span: ("(", f", {span.start}e-99).1") for span in spans}
    file.write_text(_wrap(text, labels), encoding="utf-8")
    command = [str(stanc), "--debug-decorated-ast", str(file)]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if result.returncode:
        raise ProgramError(f"CmdStan {toolchain.version} rejects the program: {result.stderr}")
    types = {int(offset): kind for offset, kind in _LABELLED_TYPE.findall(result.stdout)}
    if any(span.start not in types for span in spans):
        raise EngineError(
            f"stanflow cannot read the types that CmdStan {toolchain.version} gives this program. "
            "Unset CMDSTAN and run `stanflow setup` to use stanflow's own."
        )
    return {span: types[span.start] for span in spans}


def _wrap(text: str, wrappers: Mapping[Span, tuple[str, str]]) -> str:
    """`text` with a prefix and a suffix around each span."""
    insertions = [(span.start, prefix) for span, (prefix, _) in wrappers.items()]
    insertions += [(span.end, suffix) for span, (_, suffix) in wrappers.items()]
    for offset, inserted in sorted(insertions, reverse=True):
        text = text[:offset] + inserted + text[offset:]
    return text
