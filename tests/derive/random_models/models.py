"""Each kind of model: its data, its true law, and the terms that users write for it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from . import laws, predictors, priors, rows
from .draft import Draft, N, evaluate, grouped, loop, scalar, total
from .families import Distribution
from .rows import Branch

# The link and the arguments of each family as an outcome's. `{}` is its location.
OUTCOMES = {
    "normal": ("", "{}", "sigma"),
    "student_t": ("", "5", "{}", "sigma"),
    "logistic": ("", "{}", "sigma"),
    "double_exponential": ("", "{}", "sigma"),
    "lognormal": ("", "{}", "sigma"),
    "exponential": ("exp", "{}"),
    "gamma": ("exp", "shape", "shape ./ {}"),
    "weibull": ("exp", "shape", "{}"),
    "beta": ("inv_logit", "{} * phi", "(1 - {}) * phi"),
    "poisson": ("exp", "{}"),
    "neg_binomial_2": ("exp", "{}", "phi"),
    "bernoulli": ("inv_logit", "{}"),
    "binomial": ("inv_logit", "trials[n]", "{}"),
    "geometric": ("inv_logit", "{}"),
}
TIMES = ("exponential", "weibull", "lognormal")
CUT = ("normal", "normal", "normal", "logistic", "student_t", "gamma", *TIMES)


@dataclass(frozen=True)
class Truth:
    """Functions of the values of all variables.

    `law` is that of a new y. `uncensored` replaces it where replicates are marked as not censored
    like the data. `log_lik` gives the terms, where they are not the law's density at y.
    """

    law: Callable
    uncensored: Callable | None = None
    log_lik: Callable | None = None
    feeds: bool = False


def outcome(draft, names, constant=None):
    """The distribution of one of these families, with its parameters and predictors."""
    name = draft.model.choice(names)
    link, *arguments = OUTCOMES[name]
    where = predictors.location(
        draft, link, draft.model.chance(0.3) if constant is None else constant
    )
    for other in ("sigma", "shape", "phi"):
        if other in " ".join(arguments):
            priors.positive(draft, other)
    if name == "binomial":
        draft.add_data("array[N] int<lower=1>", "trials", draft.rng.integers(3, 12, N))
    return Distribution(draft.style, name, *(a.format(where) for a in arguments))


def observe(draft, y, discrete, bounds="", vector=False):
    bounds = f"<{bounds}>" if bounds and draft.style.chance(0.8) else ""
    kind = f"vector{bounds}[N]" if vector or draft.style.chance(0.7) else f"array[N] real{bounds}"
    draft.add_data(
        f"array[N] int{bounds}" if discrete else kind, "y", y.astype(int) if discrete else y
    )


def simulate(draft, law):
    return law(draft.values(0)).draw(draft.rng, N)


def limit(draft, base, name, share):
    """A limit with about this share of the outcomes under it: its value, and its text."""
    value = np.median(base.law(draft.values(0)).quantile(share))
    value = int(value) + 1 if base.discrete else float(f"{value:.2g}")
    if draft.style.chance(0.3):
        return value, str(value)
    return value, draft.add_data("int" if base.discrete else "real", name, value)


def less_one(base, text):
    if not base.discrete:
        return text
    return str(int(text) - 1) if text.isdigit() else f"{text} - 1"


def truncation(draft, base, lower="", upper=""):
    if not draft.by_hand and draft.style.chance(0.4):
        return [base.truncated("y[n]", lower, upper)]
    if lower and upper:
        mass = base.between(less_one(base, lower), upper)
    else:
        mass = base.tail("above", less_one(base, lower)) if lower else base.tail("under", upper)
    return [*base.density("y[n]", draft.by_hand), mass[1:] if mass[0] == "-" else f"-{mass}"]


def plain(draft):
    base = outcome(draft, ["normal", "normal", "poisson", "bernoulli", *OUTCOMES])
    observe(draft, simulate(draft, base.law), base.discrete, base.family.bounds)
    rows.write(draft, [Branch(base.density("y[n]", draft.by_hand))])
    return Truth(base.law)


def truncated(draft):
    base = outcome(draft, [*CUT, "poisson", "poisson", "poisson", "neg_binomial_2"])
    sides = draft.model.among("lower", "lower", "upper", "both")
    low, high, lower, upper = -np.inf, np.inf, "", ""
    if sides != "upper":
        low, lower = (1, "1") if base.discrete else limit(draft, base, "L", 0.25)
    if sides != "lower":
        high, upper = limit(draft, base, "U", 0.85)

    def law(values):
        return laws.Truncated(base.law(values), low, high)

    bounds = [f"lower={lower}" if lower else base.family.bounds, f"upper={upper}" * bool(upper)]
    observe(draft, simulate(draft, law), base.discrete, ", ".join(filter(None, bounds)))
    rows.write(draft, [Branch(truncation(draft, base, lower, upper))])
    return Truth(law)


def folded(draft):
    """A half-normal or half-Student outcome, whose normaliser is the constant log(2)."""
    scale = predictors.location(draft, "exp", draft.model.chance(0.6))
    base = Distribution(draft.style, *draft.model.among(("normal", 0), ("student_t", 5, 0)), scale)

    def law(values):
        return laws.Truncated(base.law(values), 0)

    draft.add_data("vector<lower=0>[N]", "y", simulate(draft, law))
    rows.write(draft, [Branch([*base.density("y[n]", draft.by_hand), "log(2)"])])
    return Truth(law)


def censored_at_limit(draft):
    base, style = outcome(draft, [*CUT, "poisson", "poisson"]), draft.style
    above = base.discrete or draft.model.chance(0.5)
    value, text = limit(draft, base, *(("U", 0.65) if above else ("L", 0.3)))

    def law(values):
        return (laws.censored_above if above else laws.censored_below)(base.law(values), value)

    observe(draft, simulate(draft, law), base.discrete, base.family.bounds)
    at, rest = (">=", "<") if above else ("<=", ">")
    tail = base.tail("above", less_one(base, text)) if above else base.tail("under", text)
    branches = [
        Branch([tail], "cens", f"y[n] {style.among(at, at, '==')} {text}"),
        Branch(base.density("y[n]", draft.by_hand), "obs", f"y[n] {rest} {text}"),
    ]
    rows.write(draft, style.sample(branches, 2))
    return Truth(law, base.law)


def censored_by_flag(draft):
    base, style = outcome(draft, [*TIMES, *TIMES, "normal", "gamma", "geometric"]), draft.style
    times, ends = simulate(draft, base.law), simulate(draft, base.law) + 1
    cens = (times > ends) | (np.arange(N) == 0)
    observe(draft, np.minimum(times, ends), base.discrete, base.family.bounds)
    flag, mark = style.among(("cens", 1), ("event", 0))
    draft.add_data("array[N] int<lower=0, upper=1>", flag, (cens == mark).astype(int))
    density, tail = base.density("y[n]", draft.by_hand), base.tail("above", "y[n]")
    seen, unseen = (f"(1 - {flag}[n])", f"{flag}[n]")[:: 1 if mark else -1]
    spelling = style.weighted(tested=8, multiplied=1, hazard=3 * (base.name == "exponential"))
    if spelling == "hazard":
        branches = [Branch([f"{seen} .* log({base.arguments[0]})", tail])]
    elif spelling == "multiplied":
        branches = [
            Branch([f"{seen} .* {grouped(total(density))}", f"{unseen} .* {grouped(tail)}"])
        ]
    else:
        branches = [
            Branch(density, "obs", f"{flag}[n] == {1 - mark}"),
            Branch([tail], "cens", f"{flag}[n] == {mark}"),
        ]
    rows.write(draft, style.sample(branches, len(branches)))

    def log_lik(values):
        law, y = base.law(values), values["y"]
        return np.where(cens, np.log1p(-law.cdf(y)), law.log_density(y))

    return Truth(base.law, base.law, log_lik)


def censored_and_counted(draft):
    """The data hold the values under the limit, and the number of the others."""
    base = outcome(draft, CUT, constant=True)
    value, text = limit(draft, base, "U", 0.7)

    def law(values):
        return laws.Truncated(base.law(values), upper=value)

    others = draft.model.randint(2, 5)
    draft.add_data("int<lower=0>", "N_cens", others)
    observe(draft, simulate(draft, law), False, f"upper={text}")
    rows.write(draft, [Branch(base.density("y[n]", draft.by_hand))])
    tail = scalar(base.tail("above", text))
    looped = loop([f"target += {tail};"], "i in 1:N_cens")
    draft.write("model", draft.style.among(f"target += N_cens * {grouped(tail)};", looped))

    def log_lik(values):
        whole = base.law(values)
        return np.append(whole.log_density(values["y"]), [np.log1p(-whole.cdf(value))] * others)

    return Truth(law, base.law, log_lik)


def rounded(draft):
    base = outcome(draft, ["normal", "normal", "logistic"])

    def law(values):
        return laws.Rounded(base.law(values))

    observe(draft, simulate(draft, law), True)
    rows.write(draft, [Branch([base.between("y[n] - 0.5", "y[n] + 0.5")])])
    return Truth(law)


def mixture(draft):
    style, name = draft.style, draft.model.among("normal", "normal", "lognormal", "poisson")
    priors.ordered(draft, "m")
    weight = (
        f"{priors.simplex(draft, 'w')}[1]"
        if draft.model.chance(0.4)
        else priors.probability(draft, "theta")
    )
    other = "w[2]" if weight == "w[1]" else "(1 - theta)"
    shift = ""
    if draft.model.chance(0.4):
        predictors.column(draft)
        shift = f" + {priors.real(draft, 'b')} * x[n]"
    arguments = ["exp({})"] if name == "poisson" else ["{}", priors.positive(draft, "sigma")]
    parts = [
        Distribution(style, name, *(a.format(f"m[{k}]{shift}") for a in arguments)) for k in "12k"
    ]

    def law(values):
        return laws.Mixture(evaluate(weight, values), parts[0].law(values), parts[1].law(values))

    observe(draft, simulate(draft, law), name == "poisson", parts[0].family.bounds)
    one, two, kth = (total(part.density("y[n]", draft.by_hand)) for part in parts)
    first, second = f"log({weight})", "log(w[2])" if weight == "w[1]" else "log1m(theta)"
    spellings = [
        f"log_mix({weight}, {one}, {two})",
        f"log_mix({weight}, {one}, {two})",
        f"log_sum_exp({total([first, one])}, {total([second, two])})",
        f"log({weight} * exp({one}) + {other} * exp({two}))",
        f"real lp1 = {one};\nreal lp2 = {two};\nlog_mix({weight}, lp1, lp2)",
        f"vector[2] lps;\nlps[1] = {total([first, one])};\n"
        f"lps[2] = {total([second, two])};\nlog_sum_exp(lps)",
    ]
    if weight == "w[1]":
        steps = loop([f"lps[k] += {kth};"], "k in 1:2")
        spellings += [f"vector[2] lps = log(w);\n{steps}\nlog_sum_exp(lps)"] * 4
    rows.write(draft, [Branch([style.choice(spellings)])])
    return Truth(law)


def chance_of_zero(draft):
    """Its text, and terms for its log and for the log of its complement."""
    if draft.model.chance(0.7):
        theta = priors.probability(draft, "theta")
        logs = [("log(theta)", "log1m(theta)"), ("log(theta)", "log(1 - theta)")]
        return theta, *draft.style.choice([*logs, [f"bernoulli_lpmf({k} | theta)" for k in "10"]])
    predictors.column(draft)
    logit = f"{priors.real(draft, 'c')} * x[n] - 0.5"
    named = [f"bernoulli_logit_lpmf({k} | {logit})" for k in "10"]
    logs = [f"log_inv_logit({logit})", f"log1m_inv_logit({logit})"]
    return f"inv_logit({logit})", *draft.style.among(named, logs)


def with_zeros(draft, base, theta, rest):
    def law(values):
        return laws.Mixture(evaluate(theta, values), laws.PointMass(0), rest(values))

    observe(draft, simulate(draft, law), base.discrete, "lower=0")
    return Truth(law)


def zero_inflated(draft):
    base, style = outcome(draft, ["poisson", "poisson", "neg_binomial_2", "binomial"]), draft.style
    theta, zero, other = chance_of_zero(draft)
    truth = with_zeros(draft, base, theta, base.law)
    none = base.named(style.among("0", "y[n]"))
    if base.name == "poisson" and (draft.by_hand or style.chance(0.2)):
        none = f"-{base.arguments[0]}"
    either = style.among(
        f"log_sum_exp({zero}, {total([other, none])})",
        f"log_sum_exp({zero}, {total([other, none])})",
        f"log_mix({theta}, 0, {none})",
        f"log({theta} + (1 - {theta}) * exp({none}))",
    )
    positive = [other, *base.density("y[n]", draft.by_hand)]
    branches = [Branch([either], "zero", "y[n] == 0"), Branch(positive, "pos", "y[n] > 0")]
    rows.write(draft, branches[:: style.among(1, 1, -1)])
    return truth


def hurdle(draft):
    """Zeros, and beside them counts from 1 or positive amounts."""
    names = ["poisson", "poisson", "neg_binomial_2", "lognormal", "lognormal", "gamma"]
    base, style = outcome(draft, names), draft.style
    theta, zero, other = chance_of_zero(draft)
    truth = with_zeros(draft, base, theta, lambda v: laws.Truncated(base.law(v), base.discrete))
    positive = (
        truncation(draft, base, "1") if base.discrete else base.density("y[n]", draft.by_hand)
    )
    if style.chance(0.3):
        is_zero = (
            f"{rows.indicator(draft, 'zero', 'y[n] == 0')}[n]"
            if style.chance(0.7)
            else "(y[n] == 0)"
        )
        branches = [
            Branch([f"bernoulli_lpmf({is_zero} | {theta})"]),
            Branch([], "zero", "y[n] == 0"),
        ]
    else:
        branches, positive = [Branch([zero], "zero", "y[n] == 0")], [other, *positive]
    rows.write(draft, [*branches, Branch(positive, "pos", "y[n] > 0")])
    return truth


# What a transform is written as, the bounds of y, the log Jacobian, and those of `Transformed`.
TRANSFORMS = {
    "log": ("log({})", "lower=0", "-log(y[n])", np.log, np.exp, lambda y: 1 / y),
    "log10": ("log10({})", "lower=0", "-log(y[n] * log(10))",
              np.log10, lambda z: 10**z, lambda y: 1 / (y * np.log(10))),
    "logit": ("logit({})", "lower=0, upper=1", "-log(y[n]) - log1m(y[n])",
              special.logit, special.expit, lambda y: 1 / (y * (1 - y))),
    "scaled": ("{} / 100", "", "-log(100)", lambda y: y / 100, lambda z: z * 100, lambda y: 0.01),
}  # fmt: skip


def transformed(draft):
    kind, style = draft.model.weighted(log=8, log10=1, logit=2, scaled=1), draft.style
    form, bounds, jacobian, *maps = TRANSFORMS[kind]
    base = outcome(draft, ["normal"])
    if kind == "log10":  # so that the mean is not all in the far tail
        base.arguments[1] = "0.4 * sigma"

    def law(values):
        return laws.Transformed(base.law(values), *maps)

    observe(draft, simulate(draft, law), False, bounds, vector=True)
    spelling, variate = style.weighted(inline=4, stored=4, in_place=1, looped=1), f"{kind}_y[n]"
    if spelling == "inline":
        variate = form.format("y[n]")
    else:
        value = {"stored": form.format("y"), "in_place": "y"}.get(spelling)
        name = draft.declare("transformed data", "vector[N]", f"{kind}_y", value)
        steps = {
            "in_place": [f"{name} = {form.format(name)};"],
            "looped": [loop([f"{variate} = {form.format('y[n]')};"])],
        }
        draft.write("transformed data", *steps.get(spelling, []))
    rows.write(
        draft, [Branch(base.density(variate, draft.by_hand) + [jacobian] * style.chance(0.5))]
    )
    return Truth(law)


def standardised(draft):
    base = outcome(draft, ["normal", "normal", "student_t"], constant=False)
    y = 20 + 6 * simulate(draft, base.law)
    mean, sd = y.mean(), y.std(ddof=1)
    observe(draft, y, False, vector=True)
    terms = base.density(f"{predictors.standardised(draft, 'y')}[n]", draft.by_hand)
    if "sd_y" in draft.types and draft.style.chance(0.4):
        terms.append("-log(sd_y)")
    rows.write(draft, [Branch(terms)])
    maps = (lambda y: (y - mean) / sd, lambda z: mean + sd * z, lambda y: 1 / sd)
    return Truth(lambda values: laws.Transformed(base.law(values), *maps))


def autoregressive(draft):
    """The previous outcome is a predictor. The series starts from 0, or from its first value."""
    base = outcome(draft, ["normal", "normal", "student_t", "poisson", "bernoulli"], constant=False)
    rho, others = priors.real(draft, "rho"), draft.definitions.pop("eta")
    form, function = ("log1p({})", np.log1p) if base.name == "poisson" else ("{}", np.asarray)
    draft.definitions["eta"] = lambda v: others(v) + v[rho] * function(predictors.lagged(v["y"]))
    observe(draft, series(draft, base), base.discrete, base.family.bounds, vector=True)
    if draft.model.chance(0.6):
        draft.first_row = 2
        before = form.format("y[n - 1]")
    else:
        before = f"{draft.declare('transformed data', 'vector[N]', 'y_lag')}[n]"
        filling = loop([f"y_lag[n] = {form.format('y[n - 1]')};"], "n in 2:N")
        draft.write("transformed data", "y_lag[1] = 0;", filling)
    draft.predictor.append(f"rho * {before}")
    rows.write(draft, [Branch(base.density("y[n]", draft.by_hand))])
    return Truth(base.law, feeds=True)


def moving_average(draft):
    """The previous error is a predictor, and is carried round the loop."""
    base = outcome(draft, ["normal"], constant=False)
    psi, others = priors.real(draft, "psi"), draft.definitions.pop("eta")

    def eta(values):
        means = others(values) + np.zeros(values["y"].shape)
        for n in range(1, N):
            means[..., n] += values[psi] * (values["y"][..., n - 1] - means[..., n - 1])
        return means

    draft.definitions["eta"] = eta
    observe(draft, series(draft, base), False, vector=True)
    rows.write_priors(draft, "target")
    mean = total(draft.predictor)
    if draft.style.chance(0.5):
        steps = [f"real nu = {mean} + psi * err;", "err = y[n] - nu;"]
        steps.append(draft.style.among("err ~ normal(0, sigma);", "y[n] ~ normal(nu, sigma);"))
        draft.write("model", "real err = 0;", loop(draft.row_priors + steps))
    else:
        steps = [
            f"nu[n] = {mean};",
            "if (n > 1) nu[n] += psi * err[n - 1];",
            "err[n] = y[n] - nu[n];",
        ]
        last = draft.style.among("err ~ normal(0, sigma);", "y ~ normal(nu, sigma);")
        draft.write(
            "model", "vector[N] nu;", "vector[N] err;", loop(draft.row_priors + steps), last
        )
    return Truth(base.law, feeds=True)


def series(draft, base):
    y = np.zeros(N)
    for n in range(N):
        y[n] = base.law(draft.values(0, y=y)).draw(draft.rng, N)[n]
    return y


KINDS = {
    plain: 18,
    truncated: 14,
    folded: 2,
    censored_at_limit: 8,
    censored_by_flag: 7,
    censored_and_counted: 3,
    rounded: 2,
    mixture: 8,
    zero_inflated: 9,
    hurdle: 10,
    transformed: 7,
    standardised: 4,
    autoregressive: 6,
    moving_average: 2,
}


def generate(seed):
    """The kind of a random model, its finished draft, and its truth."""
    draft = Draft(seed)
    kind = draft.model.choices(list(KINDS), list(KINDS.values()))[0]
    return kind.__name__, draft, kind(draft)
