"""Random numbers in `transformed data` follow the sampler's seed, so a refit must keep it."""

from stanflow.language.tree import Call
from stanflow.language.walk import find
from stanflow.problem import Problem


def random_data(problem: Problem) -> Call | None:
    """A call that makes the transformed data depend on the seed, if there is one."""
    calls = find(Call, problem.program.transformed_data)
    return next((call for call in calls if call.name.endswith("_rng")), None)


def refit_seed(problem: Problem, seed: int) -> int:
    """`seed`, unless that would make other data than those that were fitted."""
    return problem.data_seed if random_data(problem) else seed
