"""Finding the user's own replicates among the generated quantities."""

from stanflow.derive.syntax.scope import shape
from stanflow.language.walk import declared_by
from stanflow.problem import Problem

_REPLICATE_NAMES = ("{}_rep", "{}rep", "{}_pred", "{}_sim", "{}_ppc")


def user_replicate_names(problem: Problem) -> dict[str, str]:
    """For each outcome, the generated quantity whose name and sizes mark it as a replicate."""
    generated = declared_by(problem.program.generated_quantities)
    names = [outcome.name for outcome in problem.outcomes] or list(problem.data)
    matches: dict[str, str] = {}
    for name in names:
        stems = (name, "y") if len(problem.outcomes) == 1 else (name,)
        sizes = shape(problem.declarations[name].type)
        for candidate in (form.format(stem) for stem in stems for form in _REPLICATE_NAMES):
            if candidate in generated and shape(generated[candidate].type) == sizes:
                matches.setdefault(name, candidate)
    return matches if len(matches) >= len(problem.outcomes) else {}
