"""The `stanflow` command. Only Typer loads before a command needs more."""

import errno
import gc
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

import stanflow
from stanflow import dialect
from stanflow.cli.commands.fit import (
    compare,
    contrast,
    effect,
    forecast,
    history,
    predict,
    report,
    score,
)
from stanflow.cli.commands.installation import course, doctor, models, setup
from stanflow.cli.commands.program import calibrate, explain, methods, prior, run, simulate
from stanflow.cli.supervisor import quick_exit, stoppable, supervise
from stanflow.cli.text import FAULTS, Status, describe_fault, escape_unprintable, remark, show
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
for _command in (
    run.run,
    history.history,
    explain.explain,
    prior.prior,
    simulate.simulate,
    predict.predict,
    effect.effect,
    contrast.contrast,
    compare.compare,
    score.score,
    forecast.forecast,
    calibrate.calibrate,
    methods.methods,
    report.report,
    course.course,
    models.models,
    setup.setup,
    doctor.doctor,
):
    app.command()(_command)


@app.callback(invoke_without_command=True)
def top_level(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        show(f"stanflow {stanflow.__version__}")
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit; whatever the user can mend becomes a message, not a traceback."""
    if arguments is not None:
        return _run(arguments)
    supervise()
    gc.set_threshold(1_000_000)  # imports make most of the objects, and none of those is garbage
    with quick_exit():
        return _run(None)


def _run(arguments: Sequence[str] | None) -> None:
    escape_unprintable()
    with stoppable(), dialect.shell():
        try:
            app(args=arguments, prog_name="stanflow")
        except FAULTS as error:
            _fail(error)


def _fail(error: Exception) -> NoReturn:
    system = error if isinstance(error, OSError) else error.__cause__
    remark(describe_fault(error))
    mendable = isinstance(error, StanflowError) and not isinstance(error, EngineError)
    disk_full = isinstance(system, OSError) and system.errno in _NO_ROOM
    sys.exit(Status.BAD_INPUT if mendable and not disk_full else Status.COULD_NOT_RUN)
