"""`stanflow setup`: install CmdStan and its compiler."""

from stanflow.cli.text import show


def setup() -> None:
    """Install CmdStan and its compiler, unless they are there."""
    from stanflow import engines

    show(engines.setup())
