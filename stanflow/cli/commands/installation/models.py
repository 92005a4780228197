"""`stanflow models`: list the library of programs, or copy one out."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stanflow.cli.text import show
from stanflow.errors import StanflowError


def models(
    name: Annotated[str | None, Argument(help="Print this program.")] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE|DIR", help="Copy it there, to edit."),
    ] = None,
) -> None:
    """List the library of programs, or copy one out."""
    from stanflow import library

    if name is None:
        if output:
            raise StanflowError("name the program to copy, as in: stanflow models normal -o m.stan")
        width = max(map(len, library.names()))
        show("\n".join(f"{n:{width}}  {library.description(n)}" for n in library.names()))
        return
    original = library.path(name)
    code = original.read_text(encoding="utf-8")
    if output is None:
        show(code.rstrip())
        return
    copy = output if output.suffix == ".stan" else output / original.name
    try:
        copy.parent.mkdir(parents=True, exist_ok=True)
        with copy.open("x", encoding="utf-8") as file:
            file.write(code)
    except OSError as error:
        raise StanflowError(
            f"cannot write {copy}: {error.strerror}. Give another name with -o."
        ) from error
    show(f"Written: {copy}")
