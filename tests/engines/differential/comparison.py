"""Densities, gradients and generated quantities of one program under both engines."""

from dataclasses import dataclass, field, replace
from unittest import mock

import numpy as np

from stanflow.derive.syntax.scope import plain
from stanflow.engines.cmdstan.compiled import Compiled
from stanflow.engines.cmdstan.output import read_table
from stanflow.engines.cmdstan.session import session
from stanflow.engines.columns import split, to_json, width
from stanflow.engines.stanli import budget, hosted
from stanflow.engines.stanli.hosted import HostedInterpreter, Inputs
from stanflow.engines.stanli.interpreter import CannotRunError
from stanflow.errors import DataError, EngineError
from stanflow.language import parse, to_stan
from stanflow.language.tree import Declaration, Program, Variable

from . import frame

SEED = 7
_CLOSE = {"rtol": 1e-6, "atol": 1e-7, "equal_nan": True}


@dataclass
class Verdict:
    """The blocks in which stanli ran a case, and how it differed from CmdStan there."""

    name: str
    ran: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)

    def compare(self, what, ours, theirs):
        if np.shape(ours) != np.shape(theirs) or not np.allclose(ours, theirs, **_CLOSE):
            self.differences.append(f"{what}: stanli gives\n{ours}\nand CmdStan\n{theirs}")

    def compare_densities(self, ours, theirs, points):
        pairs = _densities(ours, points), _densities(theirs, points)
        for what, a, b in zip(("density", "gradient"), *pairs, strict=True):
            self.compare(what, a, b)


def interpreter(code, data, *, cleared=True):
    """stanli on `code`, or None if it declines. Without `cleared`, the list is not consulted."""
    check = hosted.require_cleared if cleared else lambda *_: None
    with (
        mock.patch.object(hosted, "require_cleared", check),
        mock.patch.object(budget, "SECONDS", 3),
    ):
        try:
            return HostedInterpreter(code, Inputs(data, SEED, fallback=True)).require_outputs()
        except CannotRunError as error:
            if "it took over" in str(error) or "its process" in str(error):
                raise
            return None


def compiled(code, data):
    return Compiled(code, to_json(data), SEED, {d.name for d in parse(code).parameters})


def _densities(engine, points):
    """Log densities from that of the first finite one, since constants may be dropped."""
    values, gradients = zip(*map(engine.log_density_gradient, points), strict=True)
    values, usable = np.array(values), np.isfinite(values)
    gradients = np.where(usable[:, None], gradients, np.nan)
    return values - (values[usable][0] if usable.any() else 0), gradients


def generated_by_stanli(engine, points):
    seeds = list(range(SEED, SEED + len(points)))
    rows, _ = engine.constrain(points, False, True, seeds)
    return rows[:, width(engine.shapes(False, False)) :]


def generated_by_cmdstan(code, tables, columns):
    """The last `columns` that a program writes, for each table. NaN where that is rejected."""
    rows = np.full((len(tables), columns), np.nan)
    for k, data in enumerate(tables):
        with session(code, to_json(data)) as run:
            (ended,) = run.run("sample", chains=1, seed=SEED + k, fixed_param=True, iter_sampling=1)
            assert not ended.status or "Exception" in ended.text, ended.text
            if not ended.status:
                rows[k] = read_table(run.tables()[0]).rows[0, -columns:]
    return rows


def compare_cases(cases, *, cleared=True):
    """One build by CmdStan, against stanli on each case in each block."""
    code = frame.bundle(cases)
    return [_compare_case(code, k, case, cleared) for k, case in enumerate(cases, 1)]


def _compare_case(code, number, case, cleared):
    (points, tables), verdict = frame.setting(), Verdict(case.name)
    data, chosen = tables[0], [table | {"simulated": number} for table in tables]
    expected = generated_by_cmdstan(code, chosen, frame.OUTPUTS)
    for block in case.blocks:
        try:
            if not (ours := interpreter(case.alone(block), data, cleared=cleared)):
                continue
            if block == "model":
                verdict.compare_densities(ours, compiled(code, data | {"modelled": number}), points)
            else:
                rows = slice(1 if block == "data" else None)
                verdict.compare(block, generated_by_stanli(ours, points)[rows], expected[rows])
            verdict.ran.append(block)
        except (DataError, EngineError) as error:
            if np.isfinite(expected[0]).all():
                verdict.differences.append(f"{block}: {error}")
    return verdict


def compare_program(name, code, data):
    """A whole program, which CmdStan builds for this alone."""
    verdict, program = Verdict(name), parse(code)
    if not (ours := interpreter(code, data)):
        return verdict
    points = 0.4 * np.random.default_rng(0).normal(size=(3, ours.size))
    if program.model:
        verdict.compare_densities(ours, compiled(code, data), points)
    if program.generated_quantities:
        values = split(ours.constrain(points, False, False, [])[0], ours.shapes(False, False))
        empty = {declaration.name: [] for declaration in program.parameters}
        tables = [data | empty | {n: v[k] for n, v in values.items()} for k in range(len(points))]
        made = generated_by_stanli(ours, points)
        expected = generated_by_cmdstan(_in_transformed_data(program), tables, made.shape[1])
        verdict.compare("generated", made, expected)
    verdict.ran.append("whole")
    return verdict


def _in_transformed_data(program):
    """The same outputs from parameters that are data: see `frame.bundle`."""
    given = [replace(d, type=plain(d.type)) for d in program.parameters]
    outputs = [s for s in program.generated_quantities if isinstance(s, Declaration)]
    moved = Program(
        program.functions,
        (*program.data, *given),
        program.transformed_data + program.transformed_parameters + program.generated_quantities,
        generated_quantities=tuple(
            Declaration(plain(d.type), f"{d.name}_copy", Variable(d.name)) for d in outputs
        ),
    )
    return to_stan(moved)
