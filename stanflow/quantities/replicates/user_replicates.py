"""Finding the user's own replicates among the generated quantities."""

from stanflow.language.tree import Declaration
from stanflow.problem import Problem

_REPLICATE_NAMES = ("{}_rep", "{}rep", "{}_pred", "{}_sim", "{}_ppc")


def own_replicates(problem: Problem) -> dict[str, str]:
    """Outcome -> the generated quantity that replicates it, by its name and its declared sizes."""
    generated = {
        s.name: s for s in problem.program.generated_quantities if isinstance(s, Declaration)
    }
    names = [outcome.name for outcome in problem.outcomes] or list(problem.data)
    found: dict[str, str] = {}
    for name in names:
        stems = (name, "y") if len(problem.outcomes) == 1 else (name,)
        for candidate in (form.format(stem) for stem in stems for form in _REPLICATE_NAMES):
            if candidate in generated and _sizes(generated[candidate]) == _sizes(
                problem.declarations[name]
            ):
                found.setdefault(name, candidate)
    return found if len(found) >= len(problem.outcomes) else {}


def _sizes(declaration: Declaration) -> tuple[object, ...]:
    return *declaration.type.dims, *declaration.type.sizes
