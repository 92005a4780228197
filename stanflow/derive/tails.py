"""Reading an expression as the log probability that a distribution gives to a range."""

from dataclasses import dataclass, replace

from stanflow.derive.distributions import Density, density_of
from stanflow.derive.syntax.build import number
from stanflow.language.tree import Binary, Call, Expr, Slice


@dataclass(frozen=True)
class Range:
    """The values above `window.lower` and up to `window.upper`, under one distribution.

    The variate of `density` is one of those two ends.
    """

    density: Density
    window: Slice

    @property
    def is_interval(self) -> bool:
        return bool(self.window.lower and self.window.upper)

    def is_cell_of(self, value: Expr) -> bool:
        """Whether it is one wide and moves with `value`, as from `y - 0.5` to `y + 0.5` does."""
        lower, upper = (_offset(end, value) for end in (self.window.lower, self.window.upper))
        return lower is not None and upper is not None and upper - lower == 1


def _offset(end: Expr | None, value: Expr) -> float | None:
    match end:
        case Binary("+", first, second) if value in (first, second):
            return number(second if first == value else first)
        case Binary("-", first, second) if first == value and (gap := number(second)) is not None:
            return -gap
    return 0 if end == value else None


def log_chance(value: Expr) -> Range | None:
    """The range whose log probability `value` is, if there is one.

    Examples are `normal_lccdf(a | mu, s)`, `log1m(Phi((a - mu) / s))` and a difference of two
    tails.
    """
    if tail := density_of(value):
        ends = {"lcdf": Slice(None, tail.variate), "lccdf": Slice(tail.variate, None)}
        return Range(tail, ends[tail.kind]) if tail.kind in ends else None
    match value:
        case Call("log", (inner,)):
            return _chance(inner)
        case Call("log1m", (inner,)):
            return _complement(_chance(inner))
        case Call("log1m_exp", (inner,)):
            return _complement(log_chance(inner))
        case Call("log_diff_exp", (first, second)):
            return _difference(log_chance(first), log_chance(second))
    return None


def _chance(value: Expr) -> Range | None:
    match value:
        case Call(name, (end, *args)) if name.endswith("_cdf"):
            return log_chance(Call(name.removesuffix("cdf") + "lcdf", (end, *args)))
        case Call("Phi", (Binary("/", Binary("-", end, mu), sigma),)):
            return log_chance(Call("normal_lcdf", (end, mu, sigma)))
        case Call("exp", (inner,)):
            return log_chance(inner)
        case Binary("-", first, second) if number(first) == 1:
            return _complement(_chance(second))
        case Binary("-", first, second):
            return _difference(_chance(first), _chance(second))
    return None


def _complement(chance: Range | None) -> Range | None:
    if chance is None or chance.is_interval:
        return None
    return replace(chance, window=Slice(chance.window.upper, chance.window.lower))


def _difference(more: Range | None, less: Range | None) -> Range | None:
    if not (more and less) or more.density.law != less.density.law:
        return None
    match more.window, less.window:
        case (Slice(None, upper), Slice(None, lower)) | (Slice(lower, None), Slice(upper, None)):
            return replace(more, window=Slice(lower, upper))
    return None
