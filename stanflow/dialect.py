"""How advice names a setting or a call: in Python's words, or in the shell's.

The command line runs each command inside `with dialect.shell():`. A fork inherits the choice, and
a process that is started afresh must make it again. Advice is worded when its check runs, so it
must not be kept in a constant.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

_in_shell = False


@contextmanager
def shell() -> Iterator[None]:
    """Word all advice for a user of the `stanflow` command, in every thread."""
    global _in_shell
    before, _in_shell = _in_shell, True
    try:
        yield
    finally:
        _in_shell = before


def carried[Task, Result](function: Callable[[Task], Result]) -> Callable[[Task], Result]:
    """The function, made to word its advice in another process as it would here."""
    return partial(_call_in_shell, function) if _in_shell else function


def _call_in_shell[Task, Result](function: Callable[[Task], Result], task: Task) -> Result:
    with shell():
        return function(task)


def either(*, python: str, shell: str) -> str:
    """The words for whoever is reading, where the two interfaces offer different things."""
    return shell if _in_shell else python


def setting(name: str, value: float | str | None = None) -> str:
    """A keyword that is also an option: `adapt_delta=0.95`, or `--adapt-delta 0.95`."""
    flag = "--" + name.replace("_", "-")
    if value is None:
        return either(python=f"`{name}`", shell=f"`{flag}`")
    written = f'"{value}"' if isinstance(value, str) else value
    return either(python=f"`{name}={written}`", shell=f"`{flag} {value}`")


def method(name: str) -> str:
    """An inference method: `nuts`, or `--method nuts`."""
    return either(python=f"`{name}`", shell=f"`--method {name}`")


def call(name: str) -> str:
    """A method of a fit that is also a command: `fit.effect`, or `stanflow effect`."""
    return either(python=f"`fit.{name}`", shell=f"`stanflow {name}`")


def expected_values() -> str:
    """The way to each new row's expected value."""
    return either(python="predict(expected=True)", shell="`stanflow predict`")
