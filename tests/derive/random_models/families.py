"""Distributions by name and as arithmetic, with their counterparts in SciPy."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats

from .draft import evaluate, grouped
from .laws import Plain

ROOT_TWO_PI = ("-0.5 * log(2 * pi())", "-log(sqrt(2 * pi()))")


@dataclass(frozen=True)
class Family:
    """`arithmetic` lists ways to write the log density, each with `; ` between its terms.

    `above` and `under` list ways to write the logs of P(Y > y) and P(Y <= y).
    """

    scipy: Callable
    bounds: str = ""
    arithmetic: tuple[str, ...] = ()
    above: tuple[str, ...] = ()
    under: tuple[str, ...] = ()


# fmt: off
FAMILIES = {
    "normal": Family(
        stats.norm, "",
        (f"-0.5 * square(({{y}} - {{0}}) ./ {{1}}); -log({{1}}); {ROOT_TWO_PI[0]}",
         f"-square({{y}} - {{0}}) ./ (2 * square({{1}})); -log({{1}}); {ROOT_TWO_PI[1]}",
         "-0.5 * ({y} - {0})^2 / {1}^2; -0.5 * log(2 * pi() * {1}^2)"),
        ("log1m(Phi(({y} - {0}) ./ {1}))", "log(Phi(({0} - {y}) ./ {1}))"),
        ("log(Phi(({y} - {0}) ./ {1}))",)),
    "student_t": Family(stats.t),
    "cauchy": Family(stats.cauchy, "", ("-log1p(square(({y} - {0}) ./ {1})); -log(pi() * {1})",)),
    "logistic": Family(
        stats.logistic, "", (),
        ("log1m_inv_logit(({y} - {0}) ./ {1})",), ("log_inv_logit(({y} - {0}) ./ {1})",)),
    "double_exponential": Family(
        stats.laplace, "", ("-abs({y} - {0}) ./ {1}; -log({1}); -log(2)",)),
    "lognormal": Family(
        lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)), "lower=0",
        (f"-0.5 * square((log({{y}}) - {{0}}) ./ {{1}}); -log({{y}}); -log({{1}}); "
         f"{ROOT_TWO_PI[0]}",)),
    "exponential": Family(
        lambda rate: stats.expon(scale=1 / rate), "lower=0",
        ("-{0} .* {y}; log({0})",), ("-{0} .* {y}",), ("log1m_exp(-{0} .* {y})",)),
    "gamma": Family(
        lambda shape, rate: stats.gamma(shape, scale=1 / rate), "lower=0",
        ("({0} - 1) * log({y}); -{1} .* {y}; {0} * log({1}); -lgamma({0})",)),
    "weibull": Family(
        lambda shape, scale: stats.weibull_min(shape, scale=scale), "lower=0",
        ("log({0}) - log({1}) + ({0} - 1) * log({y} ./ {1}); -pow({y} / {1}, {0})",),
        ("-pow({y} / {1}, {0})",)),
    "beta": Family(
        stats.beta, "lower=0, upper=1",
        ("({0} - 1) .* log({y}); ({1} - 1) .* log1m({y}); -lbeta({0}, {1})",)),
    "poisson": Family(
        stats.poisson, "lower=0", ("{y} .* log({0}); -{0}; -lgamma({y} + 1)",)),
    "neg_binomial_2": Family(lambda mu, phi: stats.nbinom(phi, phi / (phi + mu)), "lower=0"),
    "bernoulli": Family(
        stats.bernoulli, "lower=0, upper=1",
        ("{y} .* log({0}); (1 - {y}) .* log1m({0})", "log({y} == 1 ? {0} : 1 - {0})")),
    "binomial": Family(
        stats.binom, "lower=0", ("{y} .* log({1}); ({0} - {y}) .* log1m({1}); lchoose({0}, {y})",)),
    "geometric": Family(  # Stan has no such distribution
        stats.geom, "lower=1",
        ("log((1 - {0})^({y} - 1) * {0})", "({y} - 1) .* log1m({0}); log({0})"),
        ("log((1 - {0})^{y})", "{y} .* log1m({0})")),
}
# fmt: on
COUNTS = ("poisson", "neg_binomial_2", "bernoulli", "binomial", "geometric")
LINKED = {"exp": ("poisson", "neg_binomial_2"), "inv_logit": ("bernoulli", "binomial")}


class Distribution:
    def __init__(self, style, name, *arguments):
        self.style, self.name, self.arguments = style, name, [str(a) for a in arguments]
        self.family, self.discrete = FAMILIES[name], name in COUNTS

    def law(self, values):
        return Plain(self.family.scipy(*(evaluate(a, values) for a in self.arguments)))

    def call(self, ending, y):
        return f"{self.name}_{ending}({y} | {', '.join(self.arguments)})"

    def named(self, y):
        call = self.call("lpmf" if self.discrete else "lpdf", y)
        for link, suffix in (("exp", "log"), ("inv_logit", "logit")):
            if self.name in LINKED[link] and f"{link}(eta[n])" in call and self.style.chance(0.7):
                call = call.replace(f"{link}(eta[n])", "eta[n]").replace("_lpmf", f"_{suffix}_lpmf")
        return call

    def density(self, y, by_hand):
        """Terms that add up to the log density. The first holds `y`."""
        if self.family.arithmetic and (by_hand or self.name == "geometric"):
            return self._fill(self.family.arithmetic, y).split("; ")
        return [self.named(y)]

    def tail(self, side, y):
        """The log probability `above` y, or at and `under` it."""
        forms = getattr(self.family, side)
        if self.name == "poisson" and (side, y) == ("above", "0"):
            forms = ("log1m_exp(-{0})", "log(1 - exp(-{0}))")
        if forms and (self.name == "geometric" or self.style.chance(0.3)):
            return self._fill(forms, y)
        if self.style.chance(0.15):
            return f"log{'1m' if side == 'above' else ''}({self.call('cdf', y)})"
        return self.call("lccdf" if side == "above" else "lcdf", y)

    def between(self, lower, upper):
        if self.style.chance(0.3):
            return f"log({self.call('cdf', upper)} - {self.call('cdf', lower)})"
        return f"log_diff_exp({self.call('lcdf', upper)}, {self.call('lcdf', lower)})"

    def truncated(self, y, lower="", upper=""):
        return f"{y} ~ {self.name}({', '.join(self.arguments)}) T[{lower}, {upper}]"

    def _fill(self, forms, y):
        text = self.style.choice(forms).format(*map(grouped, self.arguments), y=grouped(y))
        text = re.sub(r" - 0(?![.\d])", "", text)
        return text.replace("log(exp(eta[n]))", "eta[n]")
