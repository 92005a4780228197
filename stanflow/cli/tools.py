"""`course`, `models`, `setup` and `doctor`: the commands that need no program."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import stanflow
from stanflow.cli import options as o
from stanflow.cli.folder import Folder, show_paths
from stanflow.cli.text import Status, show, verdict
from stanflow.errors import StanflowError
from stanflow.findings import Verdict, worst


def top_level(
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        show(f"stanflow {stanflow.__version__}")
        raise Exit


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


def course(
    names: Annotated[list[str] | None, Argument(help="The examples; default all.")] = None,
    *,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR")] = Path("out", "course"),
    engine: Annotated[str, Option(help="cmdstan, or stanli, which needs no compiler.")] = "cmdstan",
    seed: o.Seed = None,
    only_list: Annotated[bool, Option("--list", help="List the examples.")] = False,
) -> None:
    """Run the course examples against their reference values."""
    from stanflow.course import file_names, listing, run

    if only_list:
        show(listing())
        return
    folder, files = Folder(output), file_names(names)
    with folder.claim(files):
        result = run(names, engine=engine, **o.seeded(seed))
        show(result)
        folder.publish({name: folder.draft(name, text) for name, text in result.files.items()})
    show_paths(output, files[:1])
    raise Exit(Status.COULD_NOT_RUN) if result.engine_failed else verdict(result.ok)


def setup() -> None:
    """Install CmdStan and its compiler, unless they are there."""
    from stanflow import engines

    show(engines.setup())


def doctor() -> None:
    """Say what is wrong with the toolchain, and how to mend it."""
    from stanflow import engines

    findings = engines.doctor()
    for finding in findings:
        show(finding)
    if worst(findings) is Verdict.FAIL:
        raise Exit(Status.COULD_NOT_RUN)
