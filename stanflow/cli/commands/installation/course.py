"""`stanflow course`: run the course examples."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from stanflow.cli import options
from stanflow.cli.output.folder import Folder, show_paths
from stanflow.cli.text import Status, exit_with, show


def course(
    names: Annotated[list[str] | None, Argument(help="The examples; default all.")] = None,
    *,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR")] = Path("out", "course"),
    engine: Annotated[str, Option(help="cmdstan, or stanli, which needs no compiler.")] = "cmdstan",
    seed: options.Seed = None,
    only_list: Annotated[bool, Option("--list", help="List the examples.")] = False,
) -> None:
    """Run the course examples against their reference values."""
    from stanflow.course import file_names, listing, run

    if only_list:
        show(listing())
        return
    folder, files = Folder(output), file_names(names)
    with folder.claim(files):
        result = run(names, engine=engine, **options.seeded(seed))
        show(result)
        folder.write(result.files)
    show_paths(output, files[:1])
    raise Exit(Status.COULD_NOT_RUN) if result.engine_failed else exit_with(result.ok)
