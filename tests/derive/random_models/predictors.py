"""The linear predictor `eta`: what it is made of, and the ways to compute it."""

import re

import numpy as np

from . import priors
from .draft import N, loop, total

NATURAL = {
    "": (priors.real, "mu"),
    "exp": (priors.positive, "rate"),
    "inv_logit": (priors.probability, "p"),
}


def location(draft, link, constant):
    """One parameter on the scale of the link if `constant`, and otherwise a regression."""
    if constant:
        make, name = NATURAL[link]
        return make(draft, name)
    kind = draft.model.weighted(slope=6, standardised=3, matrix=3, groups=4, rows=1, walk=1)
    parts = {priors.real(draft, "a"): lambda v: v["a"]}
    if kind == "matrix":
        draft.add_data("int<lower=1>", "K", 2)
        draft.add_data("matrix[N, K]", "X", draft.rng.normal(0, 0.7, (N, 2)).round(2))
        priors.vector(draft, "beta", "k", "K", 0, 2)
        parts["X[n] * beta"] = lambda v: v["X"] @ v["beta"]
    else:
        x = column(draft)
        name = standardised(draft, "x") if kind == "standardised" else "x"
        x = (x - x.mean()) / x.std(ddof=1) if kind == "standardised" else x
        parts[f"{priors.real(draft, 'b')} * {name}[n]"] = lambda v: v["b"] * x
    if kind == "groups":
        draft.add_data("int<lower=1>", "J", 3)
        draft.add_data("array[N] int<lower=1, upper=J>", "g", draft.rng.permutation(N) % 3 + 1)
        parts[f"{priors.effects(draft, 'u', 'j', 'J')}[g[n]]"] = lambda v: v["u"][v["g"] - 1]
    elif kind in ("rows", "walk"):
        priors.effects(draft, "u", "n", "N") if kind == "rows" else priors.random_walk(draft, "u")
        parts["u[n]"] = lambda v: v["u"]
    draft.predictor = list(parts)
    draft.definitions["eta"] = lambda v: sum(part(v) for part in parts.values())
    return f"{link}(eta[n])" if link else "eta[n]"


def column(draft):
    if "x" not in draft.data:
        draft.add_data("vector[N]", "x", draft.rng.uniform(-1, 1.5, N).round(2))
    return draft.data["x"]


def standardised(draft, name):
    new, block = f"{name}_std", "transformed data"
    spelling = draft.style.weighted(at_once=3, stored=3, in_place=3, looped=1, function=1)
    if spelling == "at_once":
        return draft.declare(block, "vector[N]", new, f"({name} - mean({name})) / sd({name})")
    if spelling == "in_place":
        draft.declare(block, "vector[N]", new, name)
        steps = [f"{new} -= mean({new});", f"{new} /= sd({new});"]
        longhand = [f"{new} = {new} - mean({name});", f"{new} = {new} / sd({name});"]
        draft.write(block, *draft.style.among(steps, longhand))
        return new
    if spelling == "function":
        body = "return (v - mean(v)) / sd(v);"
        draft.write("functions", f"vector standardize_{name}(vector v) {{", body, "}")
        return draft.declare(block, "vector[N]", new, f"standardize_{name}({name})")
    mean = draft.declare(block, "real", f"mean_{name}", f"mean({name})")
    scale = draft.declare(block, "real", f"sd_{name}", f"sd({name})")
    if spelling == "stored":
        return draft.declare(block, "vector[N]", new, f"({name} - {mean}) / {scale}")
    draft.declare(block, "vector[N]", new)
    draft.write(block, loop([f"{new}[n] = ({name}[n] - {mean}) / {scale};"]))
    return new


def compute(draft, terms, block):
    """Write the predictor for these terms, and return what rewrites a term to read it."""
    style, parts, text = draft.style, draft.predictor, " ".join(terms)
    if not parts or draft.row_steps:
        return lambda term: term
    formula, uses = total(parts), text.count("eta[n]")
    spelling = style.weighted(inline=3 * (uses < 4), whole=3, stepwise=2, looped=2, in_row=3)
    if draft.first_row > 1 and spelling in ("whole", "stepwise"):
        spelling = "looped"
    if spelling == "inline":
        bare = re.compile(r"(?:(?<=\()|(?<=[|,] ))eta\[n\](?=[,)])")
        return lambda term: bare.sub(formula, term).replace("eta[n]", f"({formula})")
    links = [link for link in ("exp", "inv_logit") if text.count(f"{link}(eta[n])") == uses]
    link = links[0] if links and style.chance(0.6) else None
    name = {"in_row": style.among("eta_n", "eta[n]"), "looped": "eta[n]"}.get(spelling, "eta")
    if spelling == "stepwise":
        steps = ["eta = rep_vector(0, N);", *(f"eta += {part};" for part in parts)]
    elif style.chance(0.3):
        steps = [f"{name} = {total(parts[:2])};", *(f"{name} = {name} + {p};" for p in parts[2:])]
    else:
        steps = [f"{name} = {formula};"]
    steps += [f"{name} = {link}({name});"] if link else []
    if spelling == "in_row":
        if name == "eta_n" and style.chance(0.6):
            steps[0] = f"real {steps[0]}"
        else:
            draft.declare(block, "real" if name == "eta_n" else "vector[N]", name.split("[")[0])
        draft.row_steps = steps
    else:
        block = "transformed parameters" if draft.first_row == 1 and style.chance(0.4) else block
        if spelling == "looped":
            draft.write(block, "vector[N] eta;", loop(steps, f"n in {draft.first_row}:N"))
        else:
            draft.write(block, "vector[N] " + "\n".join(steps).replace("[n]", ""))
    read = "eta_n" if name == "eta_n" else "eta[n]"
    return lambda term: term.replace(f"{link}(eta[n])" if link else "eta[n]", read)


def lagged(y):
    """Each row's previous value, and 0 for the first."""
    return np.concatenate([np.zeros_like(y[..., :1]), y[..., :-1]], axis=-1)
