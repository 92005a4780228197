"""Generated and mutated programs: what is derived is valid Stan and adds up."""

import random
import re
from functools import partial

import derived
import numpy as np
import pytest

import stanflow as sf
from stanflow import engines, library
from stanflow.derive.derivation import derive, observe
from stanflow.derive.measure.candidates import UnmeasuredError
from stanflow.language import parse, to_stan

MEANS = ["a + b * x", "u[g] - a", "x .* u[g] / s", "rep_vector(b, N)", "(m * u)", "reverse(x) * a"]
LIKELIHOODS = [
    "y ~ normal(MEAN, s);",
    "y ~ student_t(4, MEAN, s) T[-9, ];",
    "target += 0.5 * logistic_lupdf(y | MEAN, s);",
    """
    {
      vector[N] mu = MEAN;
      for (n in 1:N) {
        if (g[n] > 1) {
          y[n] ~ gumbel(mu[n], s);
        }
      }
    }
    """,
    "y[2:] ~ cauchy((MEAN)[2:] + b * y[:N - 1], s);",
    "asinh(y) ~ normal(MEAN, s);",
    """
    for (n in 1:N) {
      target += log_mix(0.2, normal_lpdf(y[n] | (MEAN)[n], s), std_normal_lpdf(y[n]));
    }
    """,
    "k ~ poisson_log(MEAN);",
    "for (v in k) v ~ neg_binomial_2_log(a, s);",
    "m[:, 2] ~ normal(a * x, s);",
]
PRIORS = [
    "a ~ normal(0, 2);",
    "target += cauchy_lpdf(b | a, 1);",
    "s ~ lognormal(0, 1);",
    "target += -log(s);",
    "u ~ normal(a, s);",
    "for (j in 1:2) u[j] ~ normal(0, 1) T[-20, 20];",
    "u[1] - u[2] ~ normal(0, sd(x));",
]


@pytest.mark.parametrize("seed", range(25))
def test_generated_programs_verify(seed):
    choose, rng = random.Random(seed), np.random.default_rng(seed)
    chosen = choose.choice(LIKELIHOODS[:7]), choose.choice(LIKELIHOODS[7:])
    statements = [s.replace("MEAN", choose.choice(MEANS)) for s in chosen]
    statements += choose.sample(PRIORS, 4)
    choose.shuffle(statements)
    shift = choose.choice(["", "<offset=a, multiplier=s>", "<lower=-15, upper=s + 9>"])
    code = f"""
        data {{
          int N;
          vector[N] x;
          vector[N] y;
          array[N] int k;
          array[N] int g;
          matrix[N, 2] m;
        }}
        parameters {{
          real a;
          real b;
          real<lower=0> s;
          vector{shift}[2] u;
        }}
        model {{
          {" ".join(statements)}
        }}
    """
    data = {"x": rng.normal(size=5), "y": rng.normal(size=5), "m": rng.normal(size=(5, 2))}
    problem = derived.problem(code, data | {"k": rng.poisson(2, 5), "g": [1, 2, 2, 1, 2]})
    point = {"a": rng.normal(), "b": rng.normal(), "s": rng.gamma(3), "u": rng.normal(size=2)}
    assert parse(to_stan(problem.program)) == problem.program
    assert isinstance(problem.derivation.pointwise, str)
    assert derived.mismatch(problem, point) is None
    for text in set(problem.derivation.programs().values()):
        if isinstance(text, str):
            engines.validate(text)


class NoData:
    """With nothing to run probes on, whatever needs them is refused."""

    def points(self, *_):
        raise UnmeasuredError

    build = points


@pytest.mark.parametrize("seed", range(6))
def test_mutated_programs_are_derived_or_refused(seed):
    choose = random.Random(seed)
    text = to_stan(parse(library.path(choose.choice(library.names())).read_text()))
    head, model = text.split("model {")
    words, valid = re.findall(r"\w+|\S", model), 0
    for _ in range(25):
        mutant = list(words)
        k = choose.randrange(len(words))
        mutant[k] = choose.choice([w for w in words if w.isidentifier() == words[k].isidentifier()])
        code = head + "model {" + " ".join(mutant)
        try:
            engines.validate(code)
        except sf.ProgramError:
            continue
        valid += 1
        program = parse(code)
        derivation = derive(program, partial(observe, program, empty=(), probe=NoData()))
        for derived_text in set(derivation.programs().values()):
            if isinstance(derived_text, str):
                engines.validate(derived_text)
    assert valid
