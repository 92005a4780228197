"""Filling the Jinja templates with blocks, and writing the page. All text is escaped."""

import os
import re
from collections.abc import Iterable
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stanflow.errors import StanflowError
from stanflow.findings import Verdict
from stanflow.report.pages.blocks import Block, Link, instruction
from stanflow.report.text import printable

if TYPE_CHECKING:
    from jinja2 import Environment

_CODE = re.compile(r"(?<!\w)`([^`]+)`(?!\w)")
# A browser would break the line at the hyphen, and 5e-05 would read as 5.
_SMALL_NUMBER = re.compile(r"(-?\d[\d.]*e-\d+)")
_LONG_NAME = re.compile(r"[\w\[]{24,}")


class Page:
    """A result that has a page, which a notebook shows in a frame with a style of its own."""

    if TYPE_CHECKING:

        @property
        def html(self) -> str: ...

    def _repr_html_(self) -> str:
        # In a `srcdoc` frame a bare fragment would lead to the notebook's own address.
        page = self.html.replace('<a class="card" href="#', '<a class="card" href="about:srcdoc#')
        return _environment().get_template("frame.html").render(page=page)


class WritablePage(Page):
    """A result whose page is written only on request."""

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write the page: one HTML file that opens offline."""
        return write(self.html, path)


def render(
    title: str,
    blocks: Iterable[Block],
    *,
    subtitle: str = "",
    template: str = "page.html",
    **more: Any,
) -> str:
    """The whole page. In sentences, `backticks` mark code. `more` are the template's own values."""
    page = _environment().get_template(template)
    return page.render(title=title, subtitle=subtitle, blocks=blocks, **more)


def write(page: str, path: str | os.PathLike[str]) -> Path:
    """Save a page, making its folder if need be."""
    file = Path(path)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(page, encoding="utf-8")
    except OSError as error:
        raise StanflowError(
            f"cannot write the report to {file}: {error.strerror}. Give the path of a file, "
            "such as report.html, in a folder that you can write to."
        ) from None
    return file


def _split_long_names(line: str) -> list[str]:
    """Split a line after each underscore of a long name, where a browser may then break it."""
    return _LONG_NAME.sub(lambda name: name[0].replace("_", "_\n"), line).split("\n")


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "printable": printable,
        "instruction": instruction,
        "anchor": lambda title: re.sub(r"\W+", "-", title.lower()),
        "split_long_names": _split_long_names,
        "split_at_code": _CODE.split,
        "split_at_small_numbers": _SMALL_NUMBER.split,
        "runs_by_kind": lambda blocks: groupby(blocks, lambda block: type(block).__name__),
    }
    environment.tests["link"] = lambda cell: isinstance(cell, Link)
    environment.tests["verdict"] = lambda cell: isinstance(cell, Verdict)
    return environment
