"""Parameters, with priors that are named, bounded, hierarchical or written by hand."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats

from .draft import N, loop, scalar, total
from .families import Distribution
from .laws import Plain, Truncated

REAL = [("normal", 0, 1), ("normal", 0, 2.5), ("normal", 0.5, 5), ("student_t", 3, 0, 2.5)]
REAL += [("cauchy", 0, 2.5), ("double_exponential", 0, 1)]
POSITIVE = [("exponential", 1), ("exponential", 0.5), ("gamma", 2, 1.5), ("lognormal", 0, 0.5)]
HALVED = [("normal", 0, 1), ("normal", 1, 2), ("cauchy", 0, 2.5), ("student_t", 3, 0, 2.5)]


@dataclass(frozen=True)
class Prior:
    """`law` takes the draws of all parameters. It is the law of `part` of this one's draws."""

    name: str
    law: Callable
    part: slice = slice(None)


def parameter(draft, kind, name, values, law, log_jacobian=np.zeros_like):
    draft.declare("parameters", kind, name)
    draft.points[name], draft.constraints[name] = values, log_jacobian
    draft.priors += [Prior(name, law)] if law else []
    return name


def state(draft, distribution, name):
    """A density by name, or as arithmetic from which the constants may be dropped."""
    terms = distribution.density(name, draft.style.chance(0.06))
    if draft.style.chance(0.5):
        terms = [term for term in terms if name in term]
    draft.prior_terms += terms if draft.style.chance(0.4) else [total(terms)]


def real(draft, name):
    prior = Distribution(draft.style, *draft.model.choice(REAL))
    state(draft, prior, name)
    return parameter(draft, "real", name, draft.rng.uniform(-0.3, 0.7, 2), prior.law)


def positive(draft, name):
    values, style = draft.rng.uniform(0.8, 1.8, 2), draft.style
    kind = draft.model.weighted(named=10, halved=10, flat=1, of_log=1, from_log=1)
    if kind == "from_log":
        real(draft, f"log_{name}")
        draft.definitions[name] = lambda v: np.exp(v[f"log_{name}"])
        return draft.declare("transformed parameters", "real", name, f"exp(log_{name})")
    if kind == "flat":
        draft.prior_terms += [f"uniform_lpdf({name} | 0, 10)"] * style.chance(0.5)
        law, jacobian = lambda v: Plain(stats.uniform(0, 10)), lambda x: np.log(x * (10 - x))
        return parameter(draft, "real<lower=0, upper=10>", name, values, law, jacobian)
    if kind == "of_log":  # without its Jacobian, the density moves up by its variance
        adjusted = draft.model.chance(0.7)
        draft.prior_terms += [f"normal_lpdf(log({name}) | 0, 0.7)", *[f"-log({name})"] * adjusted]
        law = Distribution(style, "lognormal", 0 if adjusted else 0.49, 0.7).law
        return parameter(draft, "real<lower=0>", name, values, law, np.log)
    prior = Distribution(style, *draft.model.choice(POSITIVE if kind == "named" else HALVED))
    spelling = style.weighted(bare=6, marked=1, tail=2) if kind == "halved" else "bare"
    if spelling == "marked":
        draft.prior_terms.append(prior.truncated(name, 0))
    elif spelling == "tail":
        terms = [prior.named(name), f"-{style.among('', '1 * ')}{prior.call('lccdf', 0)}"]
        draft.prior_terms += style.among(terms, [total(terms)])
    else:
        state(draft, prior, name)
    return parameter(
        draft, "real<lower=0>", name, values, lambda v: Truncated(prior.law(v), 0), np.log
    )


def probability(draft, name):
    prior = Distribution(draft.style, "beta", *draft.model.among((1, 1), (2, 2), (2, 5)))
    if prior.arguments != ["1", "1"] or draft.style.chance(0.4):
        state(draft, prior, name)
    kind, values = "real<lower=0, upper=1>", draft.rng.uniform(0.25, 0.55, 2)
    return parameter(draft, kind, name, values, prior.law, lambda x: np.log(x * (1 - x)))


def simplex(draft, name):
    draft.prior_terms.append(f"dirichlet_lpdf({name} | rep_vector(2, 2))")
    draft.priors.append(Prior(name, lambda v: Plain(stats.beta(2, 2)), slice(1)))
    return parameter(draft, "simplex[2]", name, draft.rng.dirichlet([9, 9], 2), None, np.log)


def ordered(draft, name):
    """The smaller of two draws, and the larger given the smaller."""
    prior = Distribution(draft.style, "normal", 0, 2)
    each(draft, prior, name, "k", 2)
    draft.priors += [
        Prior(name, lambda v: Plain(stats.skewnorm(-1, 0, 2)), slice(1)),
        Prior(name, lambda v: Truncated(prior.law(v), v[name][:, :1]), slice(1, 2)),
    ]
    values = draft.rng.uniform(-0.4, 0.4, (2, 2)) + np.array([-0.5, 1])
    return parameter(draft, "ordered[2]", name, values, None, lambda x: np.log(np.diff(x)))


def each(draft, prior, name, index, size):
    """One density for every element of a vector."""
    spelling = draft.style.weighted(whole=6, looped=3, by_hand=1)
    if spelling == "whole":
        draft.prior_terms.append(prior.named(name))
    elif spelling == "by_hand" and draft.style.chance(0.5):
        mean, scale = prior.arguments
        centred = name if mean == "0" else f"{name} - {mean}"
        terms = [f"-0.5 * dot_self({centred}) / square({scale})", f"-{size} * log({scale})"]
        terms = terms[: 1 if scale[0].isdigit() else 2]
        draft.prior_terms += draft.style.among(terms, [total(terms)])
    else:
        term = scalar(total(prior.density(f"{name}[{index}]", spelling == "by_hand")))
        tilde = f"{name}[{index}] ~ normal({', '.join(prior.arguments)});"
        line = tilde if spelling == "looped" else f"target += {term};"
        if index == "n" and draft.style.chance(0.7):
            draft.row_priors.append(line)
        else:
            draft.prior_terms.append(loop([line], f"{index} in 1:{size}"))


def vector(draft, name, index, size, mean, scale, kind="vector", log_jacobian=np.zeros_like):
    prior = Distribution(draft.style, "normal", mean, scale)
    each(draft, prior, name, index, size)
    values = draft.rng.normal(0, 0.3, (2, draft.data[size]))
    return parameter(draft, f"{kind}[{size}]", name, values, prior.law, log_jacobian)


def effects(draft, name, index, size):
    """Effects with a scale of their own, centred or not."""
    positive(draft, "tau")
    if draft.model.chance(0.6):
        mean = real(draft, f"mu_{name}") if draft.model.chance(0.4) else 0
        return vector(draft, name, index, size, mean, "tau")
    vector(draft, "z", index, size, 0, 1)
    draft.definitions[name] = lambda v: v["tau"] * v["z"]
    if draft.style.chance(0.7):
        return draft.declare("transformed parameters", f"vector[{size}]", name, "tau * z")
    draft.declare("transformed parameters", f"vector[{size}]", name, "z")
    draft.write("transformed parameters", f"{name} *= tau;")
    return name


def random_walk(draft, name):
    positive(draft, "tau")
    now, before = f"{name}[n]", f"{name}[n - 1]"
    draft.prior_terms.append(f"normal_lpdf({name}[1] | 0, 1)")
    spelling = draft.style.weighted(sliced=3, looped=3, differenced=1, by_hand=1)
    step = {
        "differenced": f"{now} - {before} ~ normal(0, tau);",
        "by_hand": f"target += -0.5 * square(({now} - {before}) / tau) - log(tau);",
    }.get(spelling, f"{now} ~ normal({before}, tau);")
    if spelling == "sliced":
        draft.prior_terms.append(f"normal_lpdf({name}[2:N] | {name}[1:(N - 1)], tau)")
    elif draft.style.chance(0.5):
        draft.row_priors.append(f"if (n > 1) {{\n{step}\n}}")
    else:
        draft.prior_terms.append(loop([step], "n in 2:N"))
    draft.priors += [
        Prior(name, lambda v: Plain(stats.norm()), slice(1)),
        Prior(name, lambda v: Plain(stats.norm(v[name][:, :-1], v["tau"])), slice(1, None)),
    ]
    return parameter(draft, "vector[N]", name, draft.rng.normal(0, 0.3, (2, N)), None)
