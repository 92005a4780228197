"""The `stanflow` command. Only Typer loads before a command needs more."""

import errno
import io
import sys
from collections.abc import Sequence
from typing import NoReturn

import typer

from stanflow.cli import fitting, inspecting, tools, using
from stanflow.cli.haste import hasten
from stanflow.cli.supervisor import stoppable, supervise
from stanflow.cli.text import Status, tell
from stanflow.errors import EngineError, StanflowError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

app = typer.Typer(
    help="One plain Stan program and one table in; the Bayesian workflow and a report out.",
    epilog="Exit codes: 0 done; 1 could not run; 2 bad program, data or arguments; "
    "3 written, but the computation failed its checks.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.callback(invoke_without_command=True)(tools.top_level)
for _command in (
    fitting.run,
    inspecting.explain,
    inspecting.prior,
    using.predict,
    using.compare,
    inspecting.calibrate,
    inspecting.methods,
    fitting.report,
    tools.course,
    tools.models,
    tools.setup,
    tools.doctor,
):
    app.command()(_command)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit; whatever the user can mend becomes a message, not a traceback."""
    if arguments is None:
        supervise()
        hasten()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    with stoppable():
        try:
            app(args=arguments, prog_name="stanflow")
        except (StanflowError, OSError, MemoryError) as error:
            _fail(error)


def _fail(error: Exception) -> NoReturn:
    system = error if isinstance(error, OSError) else error.__cause__
    message = str(error)
    if isinstance(error, MemoryError):
        message = "out of memory. Ask for fewer draws, or keep fewer variables in the program."
    elif isinstance(error, OSError) and error.strerror:
        message = f"{error.filename or 'cannot go on'}: {error.strerror}."
    tell(f"error: {message}")
    mendable = isinstance(error, StanflowError) and not isinstance(error, EngineError)
    disk_full = isinstance(system, OSError) and system.errno in _NO_ROOM
    sys.exit(Status.BAD_INPUT if mendable and not disk_full else Status.COULD_NOT_RUN)
