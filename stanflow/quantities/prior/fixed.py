"""Parameters at values that the user chose, with the others drawn from their priors given those."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from stanflow.arrays import Array, Draws, take
from stanflow.binding import feeds
from stanflow.binding.data_block import conform
from stanflow.binding.indexes.alignment import is_default, mismatch, order_of
from stanflow.binding.table.table import Table
from stanflow.derive.emit.priors.conditional import conditional_prior
from stanflow.derive.result import Refusal
from stanflow.derive.syntax.flow import Flow
from stanflow.derive.syntax.scope import unshifted
from stanflow.errors import DataError, StanflowError
from stanflow.findings import Finding
from stanflow.language import to_stan
from stanflow.language.tree import Declaration, Variable
from stanflow.language.walk import declared_by
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.prior.draw import PriorDraws, certified, draw_prior, require_room
from stanflow.quantities.refusals import shown_in
from stanflow.wording import listed, listing, suggestion

_TRIES = 200


def draw_given(problem: Problem, values: Mapping[str, Any], draws: int, *, seed: int) -> PriorDraws:
    """Draws of the parameters and transformed parameters, in which those in `values` are fixed."""
    fixed = _read(problem, values)
    if not fixed:
        return draw_prior(problem, draws, seed=seed)
    require_room(problem, draws)
    with shown_in(problem):
        prior = conditional_prior(problem.observations(), problem.derivation.prefix, list(fixed))
    _require_constraints(problem, fixed)
    free = [d for d in problem.program.parameters if d.name not in fixed]
    conditional = problem.with_derivation(replace(problem.derivation, prior_only=prior.density))
    generated = problem.evaluator(prior.draws).generate(take(fixed, np.zeros(_TRIES, int)))
    if generated.failed.all():
        raise rejection(generated.error)
    drawn: PriorDraws | None
    if not free:
        del generated.values[f"{problem.derivation.prefix}log_weight"]
        drawn = PriorDraws(take(fixed | generated.values, np.zeros(draws, int)), "forward")
    elif not (
        terms.is_covered(problem, prior.coverage)
        and (drawn := certified(conditional, prior.draws, draws, seed, fixed, list[Finding]()))
    ):
        names = listed([d.name for d in free], 8)
        reason = f"cannot draw {names} forward from the prior, given these values"
        raise problem.error(Refusal(free[0].span, reason, f"give {names} too"))
    ordered = {name: drawn.values[name] for name in problem.declarations if name in drawn.values}
    return replace(drawn, values=ordered | drawn.values, log_mass=None, log_mass_mcse=None)


def rejection(error: str) -> DataError:
    return DataError(
        f"nothing can be simulated at these values: {error.rstrip('.')}. If one lies on its bound, "
        "as a scale of 0 does, move it just inside."
    )


def _read(problem: Problem, values: Mapping[str, Any]) -> Draws:
    """The values in their declared order and shapes, each with a leading axis of one."""
    if not isinstance(values, Mapping):
        raise StanflowError("values must map parameters to their values, as in {'sigma': 2}.")
    declared = declared_by(problem.program.parameters)
    for name in (name for name in values if name not in declared):
        raise StanflowError(_not_a_parameter(problem, str(name), list(declared)))
    shapes, fixed = problem.evaluator().parameters, dict[str, Any]()
    for name in (name for name in declared if name in values):
        if name not in shapes:
            raise StanflowError(f"{name} is a tuple or has no elements, so it takes no value.")
        fixed[name] = _value(problem, declared[name], values[name], shapes[name], fixed)
    return {name: np.asarray(value, float)[None] for name, value in fixed.items()}


def _not_a_parameter(problem: Problem, name: str, parameters: list[str]) -> str:
    program = problem.program
    if name in problem.binding.described:
        return f"{name!r} is data, and no parameter. Give it when you make the model."
    if name in problem.declarations:
        flow = Flow(program.transformed_parameters + program.generated_quantities)
        sources = [each for each in parameters if each in flow.sources(Variable(name))]
        is_transformed = name in declared_by(program.transformed_parameters)
        kind = "a transformed parameter" if is_transformed else "computed by the program"
        instead = f" Give what it is computed from: {listing(sources)}." if sources else ""
        return f"{name!r} is {kind}, so it takes no value.{instead}"
    return (
        f"the program has no parameter {name!r}.{suggestion(name, parameters)} "
        f"It has {listing(parameters, 20) or 'none'}."
    )


def _value(
    problem: Problem, declaration: Declaration, value: Any, shape: tuple[int, ...], earlier: Draws
) -> Array:
    """One parameter's value, put in the order of its labels and checked against its bounds."""
    name, axes = declaration.name, problem.binding.axes(declaration)
    if isinstance(value, str) or (isinstance(value, Mapping) and not shape):
        raise DataError(
            f"the value of {name} must be {'numbers' if shape else 'a number'}, not {value!r}."
        )
    if set(getattr(value, "dims", ())) == set(axes) and axes:
        value = value.transpose(*axes)
    source = feeds.interpret(declaration, value, Table())
    numbers = source.column.numbers()
    if not np.isfinite(numbers).all():
        raise DataError(f"the value of {name} must be finite.")
    for k, keys in enumerate(source.keys if numbers.ndim == len(shape) else ()):
        labels = list(map(str, problem.binding.coordinates(axes[k], shape[k])))
        if (order := order_of(keys, labels)) is not None:
            numbers = np.take(numbers, order, k)
        elif isinstance(value, Mapping) or not is_default(keys):
            raise mismatch(f"the labels of {name}", keys, labels, "element")
    numbers = numbers if numbers.ndim else np.full(shape, numbers)
    known = problem.data | earlier
    checked = np.asarray(conform.conform(declaration, numbers, source.column, known))
    if checked.shape != shape:
        raise DataError(f"the value of {name} has shape {checked.shape}, but needs {shape}.")
    return checked


def _require_constraints(problem: Problem, fixed: Draws) -> None:
    """Let Stan check what bounds do not say, such as a simplex's sum."""
    declared = unshifted(d for d in problem.program.parameters if d.name in fixed)
    bare = replace(problem.program, transformed_parameters=(), model=(), generated_quantities=())

    def is_broken(count: int) -> bool:
        evaluator = problem.evaluator(to_stan(replace(bare, parameters=declared[:count])))
        return bool(np.isnan(evaluator.unconstrain(fixed)).any())

    if is_broken(len(declared)):
        first = next(d for count, d in enumerate(declared, 1) if is_broken(count))
        raise DataError(f"the value of {first.name} is not a valid `{conform.written(first)}`.")
