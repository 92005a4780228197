"""Whether the statements about the parameters are a prior that can be drawn from."""

from collections.abc import Collection

from stanflow.derive.recognize.latents import imputed, measured
from stanflow.derive.recognize.terms.observations import Observations
from stanflow.derive.result import RefusedError
from stanflow.derive.syntax.flow import calls
from stanflow.language.tree import Type

COMPACT = {
    *("simplex", "corr_matrix", "cholesky_factor_corr", "unit_vector"),
    *("row_stochastic_matrix", "column_stochastic_matrix"),
}


def is_bounded(declared: Type) -> bool:
    """Whether a flat prior on this type can be proper."""
    ends = (declared.lower, declared.upper)
    finite = all(ends) and not calls(ends) & {"negative_infinity", "positive_infinity"}
    return finite or declared.name in COMPACT


def flat_parameters(model: Observations) -> tuple[str, ...]:
    """The parameters that no term of the prior describes."""
    dependence = model.dependence
    described = [
        [v for v in dependence.variates(t) if dependence.varies(v)] or [t.value]
        for t in model.priors
    ]
    reached = dependence.parameters(*(value for values in described for value in values))
    return tuple(name for name in model.scope.parameters if name not in reached | model.empty)


def require_proper(model: Observations, given: Collection[str] = ()) -> None:
    """Refuse a prior that cannot be drawn from. A parameter whose value is `given` needs none."""
    if declaration := imputed(model):
        raise RefusedError(
            declaration.span,
            f"the bounds of '{declaration.name}' suggest censored data. Its statement is then "
            "part of the likelihood, and the prior cannot be told from it",
            "integrate it out, with a term such as `target += normal_lccdf(limit | mu, sigma);`. "
            "If it is no datum, follow its statement with `// @prior`",
        )
    if term := measured(model):
        raise RefusedError(
            term.span,
            "this may be a likelihood: it describes a constant, or reads data in a second density "
            "of a parameter",
            "put a data variable alone on the left of `~`, or follow this with `// @prior`",
        )
    declarations = model.scope.declarations
    flat = [name for name in flat_parameters(model) if name not in given]
    improper = [n for n in flat if not is_bounded(declarations[n].type)]
    if improper:
        listed = ", ".join(f"'{name}'" for name in improper)
        raise RefusedError(
            declarations[improper[0]].span,
            f"the prior is improper: {listed} {'has' if len(improper) == 1 else 'have'} no prior "
            "statement, and so a flat prior on an unbounded range",
            f"give {'it' if len(improper) == 1 else 'each'} a proper prior in the model block, on "
            "the scale of the data",
        )
