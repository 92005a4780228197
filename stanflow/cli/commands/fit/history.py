"""`stanflow history`: the versions that an output folder keeps."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stanflow.cli.output.folder import Folder, outputs, place_of
from stanflow.cli.output.kept import HISTORY_PAGE, is_kept, prune
from stanflow.cli.output.live import is_watched, live
from stanflow.cli.request import installation
from stanflow.cli.text import remark, show
from stanflow.errors import StanflowError
from stanflow.storage.versions import FIT, PRIVATE, Store


def history(
    folder: Annotated[Path, Argument(metavar="DIR", help="The output folder of `stanflow run`.")],
    *,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="DIR", help="Where to write the page; default DIR."),
    ] = None,
    last: Annotated[
        int, Option(min=0, metavar="N", help="How many versions to print in full.")
    ] = 5,
    max_versions: Annotated[
        int | None, Option(min=0, metavar="N", help="From now on keep so many; 0 keeps none.")
    ] = None,
    max_size: Annotated[
        int | None, Option(min=1, metavar="MB", help="From now on keep so many megabytes.")
    ] = None,
) -> None:
    """Show how a model changed from run to run, and what that did.

    Name a version wherever a fit can be named, as in: stanflow compare out/bikes@2 out/bikes
    """
    store = Store(folder)
    if not (folder / PRIVATE).is_dir():
        raise StanflowError(f"{folder} is not an output folder of `stanflow run`.")
    given = {"versions": max_versions, "megabytes": max_size}
    if limits := {name: limit for name, limit in given.items() if limit is not None}:
        with Folder(folder).claim(()):
            store.set_limits(replace(store.limits, **limits))
            prune(store)
        show(f"{folder} now keeps at most {store.limits}.")
        return
    if not store.versions():
        show(f"{folder} keeps no versions. Each run adds one, within {store.limits}.")
        return

    from stanflow.cli.output.history import Reader

    found, target = Reader(store, installation()).history(), output or folder
    show(found.text(last))
    if (folder / FIT).exists() and not is_kept(store):
        remark(f"The present {folder / FIT} is not the newest of these versions.")
    with outputs(target, HISTORY_PAGE) as write:
        page = found.html(place_of(target, HISTORY_PAGE))
        write(HISTORY_PAGE, live(page) if not output and is_watched(folder) else page)
