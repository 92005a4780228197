"""The checks of the installation that `stanflow setup` and `stanflow doctor` run."""

import shutil
import tempfile
import uuid
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from stanflow.engines.cmdstan.algorithms import sample
from stanflow.engines.evaluator import Evaluator
from stanflow.engines.run import Sampler
from stanflow.engines.toolchain import cache, discovery, installation
from stanflow.engines.toolchain.configuration import uses_clang
from stanflow.engines.workers.worker import explained
from stanflow.errors import EngineError, StanflowError
from stanflow.findings import Finding, Verdict

_TRIAL = "parameters { real x; } model { x ~ std_normal(); }"
_LITTLE_SPACE = 200e6


def setup() -> str:
    """Install the toolchain unless there is one, mend stanflow's own, and say what is ready."""
    installation.forget_failures()
    toolchain = installation.require()
    _try_folder(cache.folder(), cache.MOVE_CACHE)
    _try_folder(Path(tempfile.gettempdir()), "Set TMPDIR.")
    try:
        _try_cmdstan()
    except EngineError:
        if not uses_clang(toolchain):  # elsewhere the fault may lie outside what we installed
            raise
        toolchain = installation.install(again=True)
        _try_cmdstan()
    return f"CmdStan {toolchain.version} is ready in {toolchain.cmdstan} ({toolchain.origin})."


def doctor() -> list[Finding]:
    """Try each part that a fit needs; installs nothing."""
    findings = [
        _attempt("stanli", _try_stanli),
        _attempt("cache", lambda: _try_folder(cache.folder(), cache.MOVE_CACHE)),
        _attempt(
            "temporary folder", lambda: _try_folder(Path(tempfile.gettempdir()), "Set TMPDIR.")
        ),
        _attempt("CmdStan", _find_cmdstan),
    ]
    if any(finding.verdict is Verdict.FAIL for finding in findings):
        return [*findings, Finding("compiler", Verdict.NOT_CHECKED, "The compiler was not tried.")]
    return [*findings, _attempt("compiler", _try_cmdstan)]


def _attempt(check: str, trial: Callable[[], str]) -> Finding:
    try:
        return Finding(check, Verdict.PASS, trial())
    except StanflowError as error:
        return Finding(check, Verdict.FAIL, str(error)[0].upper() + str(error)[1:])


def _try_stanli() -> str:
    try:
        Evaluator(_TRIAL, {}, fallback=False)
    except (ImportError, OSError) as error:
        raise EngineError(f"stanli does not load: {error}. Install stanflow again.") from None
    return f"stanli {version('stanli')} runs programs."


def _try_folder(path: Path, advice: str) -> str:
    with explained(advice):
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
        free = shutil.disk_usage(path).free
    if free < _LITTLE_SPACE:
        raise EngineError(f"only {free / 1e6:.0f} MB are free in {path}. {advice}")
    return f"{path} is writable, with {free / 1e9:.1f} GB free."


def _find_cmdstan() -> str:
    if why := installation.obstacle():
        raise EngineError(f"{why} Until then, stanli is used.")
    toolchain = discovery.find()
    if toolchain is None:
        partial = discovery.own_prefix().exists()
        state = "its installation is incomplete" if partial else "it is not installed"
        raise EngineError(f"CmdStan cannot be used: {state}. Run `stanflow setup`.")
    if missing := discovery.missing_tool(toolchain):
        raise EngineError(missing)
    return f"CmdStan {toolchain.version} is in {toolchain.cmdstan} ({toolchain.origin})."


def _try_cmdstan() -> str:
    """Build and run a program that cannot be in the cache."""
    code = f"{_TRIAL} // {uuid.uuid4()}"
    executable, _ = cache.build(code, progress=True)
    try:
        sample(code, {}, Sampler(chains=1, warmup=20, draws=5), progress=False)
    finally:
        for path in executable.parent.glob(f"{executable.name}*"):
            path.unlink()
    return "A small program was compiled and sampled."
