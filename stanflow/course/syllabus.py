"""Which examples there are, and the files that make up each."""

import ast
import re
from collections.abc import Sequence
from pathlib import Path

from stanflow.errors import StanflowError
from stanflow.wording import closest

CHAPTERS = {
    "Bayes' rule": ("hemophilia", "normal_update", "beta_binomial", "gamma_poisson", "births"),
    "Monte Carlo": ("birthdays", "twenty_draws", "rejection", "importance"),
    "Grids and the quadratic approximation": ("globe", "bioassay"),
    "Markov chains": (
        "islands",
        "proposal_widths",
        "midges",
        "correlated_normal",
        "unhealthy_chains",
        "burn_in",
    ),
    "Stan": ("bikes", "bikes_plain", "coagulation", "eight_schools"),
    "Predictive checks": ("globe_check", "switches", "newcomb"),
    "Further methods": ("smoking_ban", "mixture_variational", "mixture_gibbs", "abc_counts"),
}
NAMES = tuple(name for chapter in CHAPTERS.values() for name in chapter)
INDEX = "index.html"

_EXAMPLES = Path(__file__).with_name("examples")
_CREDITS = "data-sources.md"
_NEEDED = re.compile(r'"(\w+\.(?:stan|csv))"')


def select(names: Sequence[str] | None) -> list[str]:
    """The examples asked for, in the order of the course; all of them if none is named."""
    asked = [names] if isinstance(names, str) else list(names or NAMES)
    for name in asked:
        if name not in NAMES:
            close = closest(name, NAMES)
            hint = f"Did you mean {close[0]}?" if close else f"There are: {', '.join(NAMES)}."
            raise StanflowError(f"the course has no example {name!r}. {hint}")
    return [name for name in NAMES if name in asked]


def heading(name: str) -> tuple[str, str]:
    """An example's title and its question: the two parts of its docstring."""
    title, _, question = (ast.get_docstring(ast.parse(_script(name))) or "").partition("\n\n")
    return title.removesuffix("."), " ".join(question.split())


def handout(name: str, **settings: object) -> dict[str, str]:
    """The script, then each program and table that it names. `SEED=1` rewrites that line of it."""
    from stanflow.library import data_path

    script = _script(name)
    for setting, value in settings.items():
        written = f'"{value}"' if isinstance(value, str) else value
        script = re.sub(rf"(?m)^{setting} = .*$", f"{setting} = {written}", script)
    files = {f"{name}.py": script}
    for file in _NEEDED.findall(script):
        path = data_path(file) if file.endswith(".csv") else _EXAMPLES / file
        files[file] = path.read_text(encoding="utf-8")
        if path.suffix == ".csv":
            files[_CREDITS] = path.with_name("README.md").read_text(encoding="utf-8")
    return files


def file_names(names: Sequence[str] | None = None) -> list[str]:
    """Every file that a run of these examples makes, the index first."""
    files = [file for name in select(names) for file in (f"{name}.html", *handout(name))]
    return [INDEX, *dict.fromkeys(files)]


def listing() -> str:
    """The names and titles, by chapter."""
    width = max(map(len, NAMES))
    return "\n".join(
        "\n".join([chapter, *(f"  {name:{width}}  {heading(name)[0]}" for name in names)])
        for chapter, names in CHAPTERS.items()
    )


def _script(name: str) -> str:
    return (_EXAMPLES / f"{name}.py").read_text(encoding="utf-8")
