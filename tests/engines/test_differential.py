"""On all that it is cleared for, stanli gives CmdStan's densities, gradients and outputs."""

import re

import numpy as np
import pytest
from derive.random_models import checks
from engines.differential import comparison, frame, functions, statements, written
from scipy import stats

import stanflow as sf
from stanflow import engines
from stanflow.engines.stanli.clearance.cleared import cleared_names

AT_ONCE = 25
# CmdStan 2.39 loses digits of these in the tails, so SciPy is their reference.
NORMAL_TAILS = {
    "normal_lcdf": ("normal_lcdf(2 * z | 0, 2)", 1),
    "normal_lccdf": ("normal_lccdf(2 * z | 0, 2)", -1),
    "std_normal_lccdf": ("std_normal_lccdf(z)", -1),
}
FUNCTIONS = sorted(cleared_names() - written.CALLS.keys() - NORMAL_TAILS.keys())


def assert_agreement(verdicts):
    wrong = [f"{v.name}: {v.differences[0]}" for v in verdicts if v.differences]
    assert not wrong, "\n\n".join(wrong)


def test_every_cleared_name_has_a_case():
    cases = [case.alone("model") + case.in_generated for case in written.cases()]
    mentioned = set(re.findall(r"\w+", " ".join([*cases, written.CONSTRAINTS, frame.PARAMETERS])))
    assert cleared_names() <= mentioned | functions.signatures().keys()


@pytest.mark.parametrize("name", NORMAL_TAILS)
def test_the_normal_tails_match_scipy(name):
    call, sign = NORMAL_TAILS[name]
    code = f"""
    parameters {{
      real z;
    }}
    model {{
      target += {call};
    }}
    """
    model = engines.Evaluator(code, {}, fallback=False)
    for z in np.linspace(-8, 8, 33):
        value, gradient = model.log_density_gradient(np.array([z]))
        exact = stats.norm.logcdf(sign * z)
        slope = sign * np.exp(stats.norm.logpdf(z) - exact)
        assert value == pytest.approx(exact, rel=1e-6)
        assert gradient == pytest.approx([slope], rel=1e-4)  # Stan Math's is a fitted curve


@pytest.mark.slow
def test_a_few_generated_programs():
    cases = [*map(statements.case, range(6)), *map(functions.case, ("gamma_lpdf", "normal_rng"))]
    verdicts = comparison.compare_cases(cases)
    assert_agreement(verdicts)
    assert sum(bool(verdict.ran) for verdict in verdicts) >= 6


@pytest.mark.validate
@pytest.mark.parametrize("first", range(0, len(FUNCTIONS), AT_ONCE))
def test_each_cleared_function(first):
    names = [name for name in FUNCTIONS[first : first + AT_ONCE] if name in functions.signatures()]
    verdicts = comparison.compare_cases([functions.case(name) for name in names])
    assert_agreement(verdicts)
    assert not [verdict.name for verdict in verdicts if not verdict.ran]


@pytest.mark.validate
@pytest.mark.parametrize("part", range(2))
def test_solvers_operators_and_special_arguments(part):
    verdicts = comparison.compare_cases(list(written.cases())[part::2])
    assert_agreement(verdicts)
    assert not [verdict.name for verdict in verdicts if not verdict.ran]


@pytest.mark.validate
def test_constraints_and_jacobians():
    verdict = comparison.compare_program("constraints", written.CONSTRAINTS, {})
    assert_agreement([verdict])
    assert verdict.ran


@pytest.mark.validate
@pytest.mark.parametrize("first", range(0, 200, 2 * AT_ONCE))
def test_random_statements(first):
    verdicts = comparison.compare_cases([statements.case(first + k) for k in range(2 * AT_ONCE)])
    assert_agreement(verdicts)
    assert sum(bool(verdict.ran) for verdict in verdicts) > AT_ONCE


@pytest.mark.validate
@pytest.mark.parametrize("seed", range(0, 1000, 100))
def test_derived_programs(seed):
    case = checks.Case(seed)
    problem = sf.Model.from_code(case.draft.code(), case.draft.data, engine="stanli").problem
    chosen = ("pointwise", "replicates", "prior_draws")
    programs = {name: problem.derivation.programs()[name] for name in chosen}
    programs = {name: code for name, code in programs.items() if isinstance(code, str)}
    verdicts = [comparison.compare_program(n, code, problem.data) for n, code in programs.items()]
    assert_agreement(verdicts)
    assert all(verdict.ran for verdict in verdicts)
