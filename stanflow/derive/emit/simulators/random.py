"""Expressions that draw from a distribution, truncated or not, or give its mean.

y ~ normal(mu, s) T[0, ];               normal_lower_rng(mu, s, 0)
"""

from collections.abc import Sequence
from dataclasses import replace

from stanflow.derive.distributions import FAMILIES, Density, Family
from stanflow.derive.emit.assemble import helper, mark_helpers
from stanflow.derive.emit.simulators.means import truncated_mean
from stanflow.derive.recognize.terms.variates import DRAW, is_linear
from stanflow.derive.result import RefusedError
from stanflow.derive.syntax.build import ONE, OPEN, ZERO, expr, number, total
from stanflow.derive.syntax.elements import length
from stanflow.derive.syntax.scope import Scope, kind_of
from stanflow.derive.term import log_mass
from stanflow.language import parse, to_stan
from stanflow.language.tree import Call, Expr, Function, Slice, Span, Variable
from stanflow.language.walk import find, names, replaced, substitute

# Plain draws are tried first. If none falls inside, the distribution function is inverted, so a
# far tail costs a bounded time.
_TRUNCATED = """
functions {{
  real truncated_rng({signature}) {{
    real value = {draw};
    real attempts = 1;
    while (({outside}) && attempts < 20) {{
      value = {draw};
      attempts += 1;
    }}
    if ({outside}) {{
      {invert}
    }}
    return value;
  }}
}}"""
_GIVE_UP = 'if (!(mass > negative_infinity())) reject("the truncated range has no probability");'
_BISECT = """
      real mass = {mass};
      {give_up}
      real goal = log(uniform_rng(0, 1)) + mass;
      real left_end = {left};
      real right_end = {right};
      real x;
      {widen}
      real halvings = 0;
      while (halvings < 64) {{
        x = (left_end + right_end) / 2;
        if ({short}) {{ left_end = x; }} else {{ right_end = x; }}
        halvings += 1;
      }}
      value = (left_end + right_end) / 2;"""
_WIDEN = """
      x = {end};
      while ({test}) {{ x += {sign}(right_end - left_end); {end} = x; }}"""
_STEP = """
        k += 1;
        log_p = {at_next};
        if (k > 10000000) {{ reject("a truncated count overflows"); }}"""
_COUNT = """
      real left_over = uniform_rng(0, 1);
      real mass = {mass};
      {kind} k = {first};
      real log_p = {at_first};
      {mend}
      left_over -= exp(log_p - mass);
      while (left_over > 1e-12{more}) {{
        {step}
        left_over -= exp(log_p - mass);
      }}
      value = k;"""
# Stan's distribution functions lose a small mass to underflow or to cancellation.
_SUM_AGAIN = """
      if (!(mass > -9)) {{
        mass = log_p;
        while (log_p > mass - 36{more}) {{
          {step}
          mass = log_sum_exp(mass, log_p);
        }}
        k = {first};
        log_p = {at_first};
      }}"""
# A running mean, weighted by probabilities that may all be too small for a float.
_COUNT_MEAN = """
functions {{
  real truncated_mean({signature}) {{
    {kind} k = {first};
    real log_p = {at_first};
    real mass = log_p;
    real value = k;
    while (log_p > mass - 36{more}) {{
      {step}
      mass = log_sum_exp(mass, log_p);
      value += (k - value) * exp(log_p - mass);
    }}
    return value;
  }}
}}"""


def intersect(first: Slice | None, second: Slice | None) -> Slice:
    first, second = first or OPEN, second or OPEN

    def tighter(a: Expr | None, b: Expr | None, op: str) -> Expr | None:
        x, y = number(a), number(b)
        if a is None or b is None or a == b:
            return a or b
        if x is not None and y is not None:
            return a if (x > y) == (op == ">") else b
        return expr(f"a {op} b ? a : b", a=a, b=b)

    return Slice(tighter(first.lower, second.lower, ">"), tighter(first.upper, second.upper, "<"))


def _drops_zero(family: Family, window: Slice) -> bool:
    """Whether `window` takes from a count's support its zero, and nothing else."""
    return family.discrete and family.support.startswith("0") and window == Slice(ONE, None)


def no_mean(span: Span, what: str) -> RefusedError:
    remedy = "predict new observations instead, and summarise those"
    return RefusedError(span, f"no formula gives the mean of {what}", remedy)


def mean_through(inverse: Expr, law: Density | None, span: Span) -> Expr:
    """The mean of an affine function of exp(a z + b), for a normal draw z."""
    for power in find(Call, inverse):
        if law and law.family == "normal" and power.name == "exp" and DRAW.name in names(power):
            outer, (exponent,) = replaced(inverse, power, DRAW), power.args
            if is_linear(outer, {DRAW.name}) and is_linear(exponent, {DRAW.name}):
                mu, sigma = law.args
                a, b = (replaced(exponent, DRAW, z) for z in (mu, total([mu, sigma])))
                return replaced(outer, DRAW, expr("exp(a + square(b - a) / 2)", a=a, b=b))
    raise no_mean(span, "the outcome on its own scale")


class Sampler:
    """Writes draws, or means instead, and keeps the Stan functions that truncated ones need."""

    def __init__(self, scope: Scope, *, means: bool = False) -> None:
        self.scope, self.means = scope, means
        self.functions: dict[str, Function] = {}

    def family(self, density: Density) -> Family | None:
        """Stan's own distribution of this name, or the user's if it has a generator."""
        args = (density.variate, *density.args)
        for ending in ("lpdf", "lpmf"):
            if function := self.scope.function(Call(f"{density.family}_{ending}", args)):
                rng = self.scope.function(Call(f"{density.family}_rng", density.args))
                if rng is None or kind_of(rng.returns).rank != self.scope.rank(density.variate):
                    return None
                signature = ", ".join(
                    f"{to_stan(a.type).replace(', ', ',')} {a.name}" for a in function.arguments[1:]
                )
                has_cdf = all(self.scope.overloads(density.family + e) for e in ("_lcdf", "_lccdf"))
                return Family(density.family, signature, discrete=ending == "lpmf", has_cdf=has_cdf)
        return FAMILIES.get(density.family)

    def cut(self, density: Density, window: Slice | None) -> Slice:
        """The sides of `window` that cut into the support."""
        family, window = self.family(density), window or OPEN
        lower, upper = family.limits(density.args) if family else (None, None)
        inner = intersect(Slice(lower, upper), window)
        return Slice(
            None if inner.lower == lower else inner.lower,
            None if inner.upper == upper else inner.upper,
        )

    def can_truncate(self, density: Density, window: Slice) -> bool:
        family = self.family(density)
        if family is None or self.scope.rank(density.variate):
            return False
        return family.has_cdf or _drops_zero(family, window)

    def log_mass(self, density: Density, window: Slice) -> Expr:
        """The log probability of a window that `cut` has left."""
        family = self.family(density)
        assert family is not None
        if _drops_zero(family, window):
            return Call("log1m_exp", (Call(family.density, (ZERO, *density.args)),))
        return log_mass(Call(family.density, (density.variate, *density.args)), window)

    def log_total(self, density: Density) -> Expr:
        """The log of what a density integrates to."""
        family = self.family(density)
        if family is None or family.log_total is None:
            return ZERO
        return self._filled(family, family.log_total, density.args, density.variate)

    def pick(self, log_weights: Expr, values: Expr) -> Expr:
        return helper("average" if self.means else "pick_rng", log_weights, values)

    def value(self, density: Density, window: Slice | None, span: Span) -> Expr:
        """A draw, or the mean, of the distribution within `window`."""
        family, window = self.family(density), self.cut(density, window)
        if family is None:
            raise RefusedError(
                span,
                f"the distribution '{density.family}' has no random number generator",
                f"define {density.family}_rng, with the same arguments, in the functions block",
            )
        if self.means:
            return self._mean(family, density, window, span)
        if window == OPEN:
            return self._plain(family, density.args, density.variate)
        return self._within(family, density, window)

    def _within(self, family: Family, density: Density, window: Slice) -> Expr:
        """A call of the function that draws, or averages, within `window`."""
        ends = [end for end in (window.lower, window.upper) if end]
        name = f"{family.name}_{'_'.join(k for k in ('lower', 'upper') if getattr(window, k))}"
        name += "_1" * _drops_zero(family, window) + ("_mean" if self.means else "_rng")
        if name not in self.functions:
            self.functions[name] = replace(self._truncated(family, window), name=f"<{name}>")
        return helper(name, *density.args, *ends)

    def _plain(self, family: Family, args: Sequence[Expr], variate: Expr) -> Expr:
        if family.draw is None:
            return Call(f"{family.name}_rng", tuple(args))
        return self._filled(family, family.draw, args, variate)

    def _filled(self, family: Family, template: str, args: Sequence[Expr], variate: Expr) -> Expr:
        values = family.bind(args)
        if family.rank:
            values |= {"size": length(self.scope, variate), "trials": Call("sum", (variate,))}
        return substitute(mark_helpers(expr(template)), values)

    def _mean(self, family: Family, density: Density, window: Slice, span: Span) -> Expr:
        if family.mean:
            mean = self._filled(family, family.mean, density.args, density.variate)
            if window == OPEN:
                return mean
            if _drops_zero(family, window):
                return expr("mean / exp(mass)", mean=mean, mass=self.log_mass(density, window))
            least, most = family.limits(density.args)
            if family.name == "discrete_range":
                ends = (window.lower or least or ZERO, window.upper or most or ZERO)
                return self._filled(family, family.mean, ends, density.variate)
            if family.discrete and (family.ratio or window.upper or most):
                return self._within(family, density, window)
            if closed := truncated_mean(density, window):
                return closed
        raise no_mean(span, f"this {'truncated ' * (window != OPEN)}{family.name}")

    def _truncated(self, family: Family, window: Slice) -> Function:
        """A function of the family's arguments and of the ends that `window` has."""
        args = tuple(Variable(f"arg_{name}") for _, name in family.arguments)
        kind = "int" if family.discrete else "real"
        ends = Slice(window.lower and Variable("low"), window.upper and Variable("high"))
        signature = [f"{type_} arg_{name}" for type_, name in family.arguments]
        signature += [f"{kind} {to_stan(end)}" for end in (ends.lower, ends.upper) if end]
        tests = ["value < low"] * bool(ends.lower) + ["value > high"] * bool(ends.upper)
        density = Density(family.name, "density", Variable("k"), args)
        least, most = family.limits(args)
        least, most = ends.lower or least, ends.upper or most
        call = Call(family.density, (density.variate, *args))
        if family.discrete:
            whole = _drops_zero(family, window)
            ratio = family.ratio
            at_next = family.fill(f"log_p + log({ratio})", args) if ratio else call
            parts = {
                "first": to_stan(least or ZERO),
                "at_first": to_stan(Call(family.density, (least or ZERO, *args))),
                "step": _STEP.format(at_next=to_stan(at_next)),
                "more": f" && k < {to_stan(most)}" if most else "",
            }
            parts["kind"] = "real" if ratio else "int"
            if self.means:
                text = _COUNT_MEAN.format(signature=", ".join(signature), **parts)
                return parse(text).functions[0]
            invert = _COUNT.format(
                mass=to_stan(self.log_mass(density, window) if whole else log_mass(call, ends)),
                mend="" if whole else _SUM_AGAIN.format(**parts) if ratio else _GIVE_UP,
                **parts,
            )
        else:
            x = Variable("x")
            part = Slice(ends.lower, x) if ends.upper else Slice(x, None)
            short = f"{to_stan(log_mass(call, part))} {'<' if ends.upper else '>'} goal"
            left, right = (end and to_stan(end) for end in (least, most))
            widen = ""
            if not right:
                widen = _WIDEN.format(end="right_end", test=short, sign="")
            elif not left:
                widen = _WIDEN.format(end="left_end", test=f"!({short})", sign="-")
            invert = _BISECT.format(
                mass=to_stan(log_mass(call, ends)),
                left=left or f"{right} - 1e-3 * (1 + abs({right}))",
                right=right or f"{left} + 1e-3 * (1 + abs({left}))",
                give_up=_GIVE_UP,
                widen=widen,
                short=short,
            )
        text = _TRUNCATED.format(
            signature=", ".join(signature), draw="plain", outside=" || ".join(tests), invert=invert
        )
        draw = self._plain(family, args, density.variate)
        return substitute(parse(text).functions[0], {"plain": draw})
