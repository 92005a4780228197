"""The parameters that scale a standardised effect, however the product is spelled.

a = mu + tau * z;      b = diag_pre_multiply(tau, L) * z;      vector<multiplier=tau>[J] c;

The answer only says where a search for other modes is worth its time, so it need not be exact.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import permutations

from stanflow.derive.syntax.flow import Flow
from stanflow.derive.syntax.scope import is_constrained, shape
from stanflow.language.tree import Assignment, Binary, Call, Expr, Program, Variable
from stanflow.language.walk import walk

_PRODUCTS = ("*", ".*", "/", "./")
_MULTIPLYING = ("diag_pre_multiply", "diag_post_multiply", "fma")


def scaled_effects(program: Program) -> dict[str, set[str]]:
    """For each parameter that multiplies unbounded containers of parameters, their names."""
    effects = {
        d.name
        for d in program.parameters
        if shape(d.type) and (not is_constrained(d.type) or d.type.name.startswith("sum_to_zero"))
    }
    if not effects:
        return {}
    parameters = {declaration.name for declaration in program.parameters}
    flow = Flow(program.transformed_parameters + program.model)
    scaled: dict[str, set[str]] = defaultdict(set)
    for factors in _products(program):
        reads = [flow.sources(factor) & parameters for factor in factors]
        for scales, others in permutations(reads, 2):
            for scale in scales - others:
                scaled[scale] |= others & effects - scales
    return {scale: names for scale, names in scaled.items() if names}


def _products(program: Program) -> Iterator[Sequence[Expr]]:
    """The factors of each product. The arguments of a user's function may be such factors."""
    multiplying = {*_MULTIPLYING, *(function.name for function in program.functions)}
    for declaration in program.parameters:
        if declaration.type.multiplier:
            yield Variable(declaration.name), declaration.type.multiplier
    for node in walk(program.transformed_parameters + program.model):
        match node:
            case Binary(op, left, right) if op in _PRODUCTS:
                yield left, right
            case Assignment(left, op, right) if op.removesuffix("=") in _PRODUCTS:
                yield left, right
            case Call(name, args) if name in multiplying:
                yield args
