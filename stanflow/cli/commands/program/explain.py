"""`stanflow explain`: show what was read, and what can be derived."""

from pathlib import Path
from typing import Annotated

from typer import Option

from stanflow.cli import options
from stanflow.cli.output.folder import Folder
from stanflow.cli.request import Request
from stanflow.cli.text import remark, show, to_json


@options.takes(model=options.MODEL)
def explain(
    program: options.Program,
    inputs: options.Inputs = None,
    *,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    emit: Annotated[
        Path | None, Option(metavar="DIR", help="Write the derived Stan programs there.")
    ] = None,
    model: options.Given,
) -> None:
    """Show what was read, and what can be derived or why not."""
    explanation = Request(program, inputs, model).design().explain()
    show(to_json(explanation.to_dict()).rstrip() if as_json else explanation)
    if emit:
        programs = {f"{name}.stan": text for name, text in explanation.programs.items()}
        folder = Folder(emit)
        with folder.claim(list(programs)):
            folder.write(programs)
        remark(f"\nWritten to {emit}: {', '.join(programs) or 'nothing'}")
