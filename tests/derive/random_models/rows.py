"""Laying terms out as statements: in loops, vectorised, counted, collected or in a function.

A term is an expression, after any statements that it needs, each on a line of its own.
"""

import re
from dataclasses import dataclass, replace

from . import predictors
from .draft import loop, outermost, scalar, total

DENSITY = re.compile(r"(\w+)_lp[dm]f\((.*?) \| (.*)\)")
DISTRIBUTION = re.compile(r"-?\w+_l(p[dm]f|c?cdf)")
FOR_SCALARS = re.compile(r"\||\^|\?|==|>|\n|pow|log_mix|log_sum_exp|lbeta|lchoose")
COLLECTORS = {"target": "target", "total": "lp", "vector": "ll[n]"}


@dataclass(frozen=True)
class Branch:
    """Terms for the rows that pass a test, or for all rows. Exactly one of the tests holds."""

    terms: list[str]
    name: str = ""
    test: str = ""


def write(draft, branches):
    """Write the likelihood, with the priors before or after it."""
    style = draft.style
    sink = style.weighted(target=14, total=2, vector=2, scratch=1)
    if any(" ~ " in term for branch in branches for term in branch.terms):
        sink = "target"
    elif style.chance(0.15):
        branches = [Branch([as_function(draft, branches, sink)])]
    elif style.chance(0.2):
        branches = [indicated(draft, branch) for branch in branches]
    in_model = sink != "vector" or draft.row_priors or draft.row_steps or style.chance(0.5)
    block = "model" if in_model else "transformed parameters"
    if sink == "scratch":
        draft.declare("model", "real", "term")
    first = style.chance(0.8)
    if first:
        write_priors(draft, sink)
    read = predictors.compute(draft, [term for b in branches for term in b.terms], block)
    branches = [replace(b, terms=[read(term) for term in b.terms]) for b in branches]
    if sink == "total":
        draft.declare(block, "real", "lp", "0")
    if sink == "vector":
        draft.declare(block, "vector[N]", "ll", "rep_vector(0, N)")
    draft.write(block, *arranged(draft, branches, sink))
    draft.write(
        "model", *{"total": ["target += lp;"], "vector": ["target += sum(ll);"]}.get(sink, [])
    )
    if not first:
        write_priors(draft, sink)


def write_priors(draft, sink):
    collected = draft.style.chance(0.15)
    if collected:
        draft.declare("transformed parameters", "real", "lprior", "0")
        draft.write("model", "target += lprior;")
    for term in map(scalar, draft.prior_terms):
        if term.startswith("for "):
            draft.write("model", term)
        elif collected and " ~ " not in term:
            draft.write("transformed parameters", f"lprior += {term};")
        else:
            draft.write("model", statement(draft, term, sink if sink == "scratch" else "target"))


def statement(draft, term, sink):
    *steps, last = term.split("\n")
    density = DENSITY.fullmatch(last) if DISTRIBUTION.fullmatch(outermost(last)) else None
    if " ~ " in last or outermost(last).endswith("_lp"):
        line = f"{last};"
    elif sink == "target" and density and draft.style.chance(0.65):
        line = "{1} ~ {0}({2});".format(*density.groups())
    elif sink == "scratch":
        line = f"term = {last};\ntarget += term;"
    else:
        line = f"{COLLECTORS[sink]} += {last};"
    return "\n".join([*steps, line])


def arranged(draft, branches, sink):
    """Some terms stand apart, and the rest share one loop."""
    style, before, after, kept = draft.style, [], [], []
    scattered = style.among(0, 0, 0.4, 1)
    for branch in branches:
        alone = len(branches) == len(branch.terms) == 1
        leaving = [style.chance(0.6 if alone else scattered) for _ in branch.terms]
        for term, leaves in zip(branch.terms, leaving, strict=True):
            if leaves:
                style.among(before, after, after).append(apart(draft, branch, term, sink))
        kept.append(
            replace(
                branch, terms=[t for t, gone in zip(branch.terms, leaving, strict=True) if not gone]
            )
        )
    body = choice(kept, lambda terms: statements(draft, terms, sink))
    if draft.first_row > 1 and draft.row_priors:
        before.append(loop(draft.row_priors))
    else:
        body = style.among(draft.row_priors + body, body + draft.row_priors)
    return before + ([over_rows(draft, body)] if body else []) + after


def statements(draft, terms, sink):
    if terms and draft.style.chance(0.5) and not re.search(r" ~ |\n", "".join(terms)):
        terms = [total(terms)]
    return [statement(draft, term, sink) for term in terms]


def choice(branches, lines_of):
    """The lines for all rows, and then an `if` among the tests."""
    lines = [line for b in branches if not b.test for line in lines_of(b.terms)]
    tested = [b for b in branches if b.test]
    reached = [b for b in tested if b.terms]
    for k, branch in enumerate(reached):
        opening = f"{'} else ' * (k > 0)}if ({branch.test}) {{"
        lines += ["} else {" if k == len(tested) - 1 else opening, *lines_of(branch.terms)]
    return lines + ["}"] * bool(reached)


def over_rows(draft, lines):
    steps = draft.row_steps if re.search(r"\beta", "".join(lines)) else []
    return scalar(loop(steps + lines, f"n in {draft.first_row}:N"))


def apart(draft, branch, term, sink):
    """A term times its count, or vectorised, or in a loop of its own."""
    free = sink != "vector" and draft.style.chance(0.75) and "\n" not in term
    if free and not re.search(r"\[n|eta_n| ~ |_lp\(", term):
        sign, size = "-" * term.startswith("-"), count(draft, branch)
        single = not re.search(r" [-+] ", outermost(term))
        counted = f"{sign}{size} * {term.lstrip('-')}" if single else f"{size} * ({term})"
        return statement(draft, scalar(counted), sink)
    if free and not (draft.row_steps and re.search(r"\beta", term)):
        named = " ~ " in term or DISTRIBUTION.fullmatch(outermost(term))
        named = named and not re.search("[=>] 0", term)  # a test is of one row
        if "[n" in term and "custom" not in term and (named or not FOR_SCALARS.search(term)):
            return statement(draft, vectorised(draft, branch, term, named), sink)
    lines = [statement(draft, term, sink)]
    return over_rows(draft, [f"if ({branch.test}) {{", *lines, "}"] if branch.test else lines)


def vectorised(draft, branch, term, named):
    if not named:
        arrays = [name for name, kind in draft.types.items() if "array" in kind and name != "g"]
        term = re.sub(rf"\b({'|'.join(arrays) or '_'})\[n\]", r"to_vector(\g<0>)", term)
        term = f"sum({term})"
    if "int" in draft.types["y"]:
        term = term.replace("y[n - 1]", "to_vector(y[n - 1])")
    if branch.test and term.count("[n") == term.count("y[n]") and "_y[n]" not in term:
        term = term.replace("y[n]", gathered(draft, branch, "y"))
    rows = f"[{gathered(draft, branch, 'rows')}]" if branch.test and "[n]" in term else ""
    term = term.replace("[n - 1]", "[1:(N - 1)]")
    return term.replace("[n]", "[2:N]" if draft.first_row > 1 else rows)


def indicator(draft, name, test):
    if (name := f"is_{name}") not in draft.types:
        draft.declare("transformed data", "array[N] int", name)
        value = draft.style.among(test, f"{test} ? 1 : 0")
        draft.write("transformed data", loop([f"{name}[n] = {value};"]))
    return name


def indicated(draft, branch):
    """The branch with its test made in `transformed data`, if that reads the outcome."""
    if "y[n]" not in branch.test:
        return branch
    test = f"{indicator(draft, branch.name, branch.test)}[n]{draft.style.among('', ' == 1')}"
    return replace(branch, test=test)


def count(draft, branch):
    if not branch.test:
        return "N" if draft.first_row == 1 else "(N - 1)"
    name, block = f"N_{branch.name}", "transformed data"
    if name in draft.types:
        return name
    if draft.style.chance(0.3):
        return draft.declare(
            block, "int", name, f"sum({indicator(draft, branch.name, branch.test)})"
        )
    draft.declare(block, "int", name, "0")
    step = draft.style.among(f"{name} += {branch.test};", f"if ({branch.test}) {name} += 1;")
    draft.write(block, loop([step]))
    return name


def gathered(draft, branch, what):
    """The outcomes of a branch, or its row numbers, copied in `transformed data`."""
    name, size = f"{what}_{branch.name}", count(draft, branch)
    if name not in draft.types:
        kind = draft.types["y"] if what == "y" else "array[N] int"
        draft.declare("transformed data", kind.replace("[N]", f"[{size}]"), name)
        copy = f"{name}[i] = {'y[n]' if what == 'y' else 'n'};"
        filling = loop([f"if ({branch.test}) {{", copy, "i += 1;", "}"])
        draft.write("transformed data", "{", "int i = 1;", filling, "}")
    return name


def as_function(draft, branches, sink):
    """Move the terms of a row into a function, and return its call."""
    text = " ".join(part for branch in branches for part in (*branch.terms, branch.test))
    types = draft.types | {"eta": "vector[N]"}
    used = {name: row for name, row in re.findall(r"\b(\w+)(\[n\])?", text) if name in types}
    names = sorted(used, key=lambda name: (name != "y", not used[name]))
    given = [name + used[name] for name in names]
    kinds = [
        "int"
        if "int" in types[name]
        else "real"
        if used[name] or "[" not in types[name]
        else "vector"
        for name in names
    ]
    form = draft.style.weighted(density=5, plain=2, lp=sink == "target")
    if form == "lp":
        head, call = "void custom_lp", f"custom_lp({', '.join(given)})"
        body = choice(branches, lambda terms: statements(draft, terms, "target"))
    else:
        name = (
            "custom_log_lik"
            if form == "plain"
            else f"custom_lp{'m' if kinds[0] == 'int' else 'd'}f"
        )
        bar = ", " if form == "plain" else " | "
        head, call = f"real {name}", f"{name}({given[0]}{bar}{', '.join(given[1:])})"
        if len({bool(b.test) for b in branches}) == 1 and "\n" not in text:
            body = choice(branches, lambda terms: [f"return {total(terms)};"])
        else:
            body = choice(branches, lambda terms: statements(draft, terms, "total"))
            body = ["real lp = 0;", *body, "return lp;"]
    signature = ", ".join(f"{kind} {name}" for kind, name in zip(kinds, names, strict=True))
    draft.write(
        "functions", f"{head}({signature}) {{", scalar("\n".join(body)).replace("[n]", ""), "}"
    )
    return call
