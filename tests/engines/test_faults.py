"""Builds and chains under faults: each ends in success or in one clear message."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from engine_programs import DATA, PROGRAM, eventually, gone, running

from stanflow import engines
from stanflow.engines import Sampler
from stanflow.engines.toolchain import cache, configuration, discovery, installation
from stanflow.errors import EngineError
from stanflow.findings import Verdict

SHORT = Sampler(chains=1, draws=10, warmup=30)


def python(statement, **environment):
    """Another process that can see `engines`, `PROGRAM` and `DATA`."""
    script = f"from stanflow import engines\nPROGRAM, DATA = {(PROGRAM, DATA)!a}\n{statement}"
    command = [sys.executable, "-c", script]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return psutil.Popen(command, env=os.environ | environment, text=True, **pipes)


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """An empty cache, and the programs compiled into it: each as a copy of PROGRAM's build."""
    executable, compiled = cache.build(PROGRAM)[0], []

    def compile_program(worker, found, source, recipe):
        compiled.append(source.read_text())
        shutil.copy(executable, source.with_suffix(""))
        return ""

    monkeypatch.setenv("STANFLOW_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "compile_program", compile_program)
    return compiled


@pytest.fixture
def users_cmdstan(tmp_path, monkeypatch):
    """A stand-in for a user's CmdStan, and a function that sets what its `make` prints."""
    cmdstan, make = tmp_path / "cmdstan", tmp_path / "make"
    cmdstan.mkdir()
    (cmdstan / "makefile").write_text("CMDSTAN_VERSION := 2.38.0\n")
    monkeypatch.setenv("CMDSTAN", str(cmdstan))
    monkeypatch.setenv("MAKE", str(make))
    monkeypatch.setenv("STANFLOW_CACHE", str(tmp_path / "cache"))

    def fails_with(message):
        make.write_text(f"#!/bin/sh\necho '{message}'\nexit 2\n")
        make.chmod(0o755)

    return fails_with


@pytest.fixture
def no_toolchain(tmp_path, monkeypatch):
    monkeypatch.delenv("CMDSTAN", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("STANFLOW_TOOLCHAIN", str(tmp_path / "toolchain"))


@pytest.mark.slow
def test_eight_processes_share_one_cold_cache_at_an_awkward_path(tmp_path):
    home = tmp_path / "größe, 2nd+try (b)"
    home.mkdir()
    cache.build(PROGRAM)  # so that the toolchain is there
    statement = (
        "from stanflow.engines.toolchain import cache\n"
        "real = cache.compile_program\n"
        "cache.compile_program = lambda *a: print('compiled') or real(*a)\n"
        "engines.sample(PROGRAM, DATA, engines.Sampler(chains=1, draws=5, warmup=20))"
    )
    where = {"STANFLOW_CACHE": str(home / "cache"), "TMPDIR": str(home), "LC_ALL": "C"}
    fits = [python(statement, **where) for _ in range(8)]
    said = [fit.communicate() for fit in fits]
    assert sorted(said) == [("", "")] * 7 + [("compiled\n", "")]
    assert [path.name for path in home.iterdir()] == ["cache"]


def test_the_cache_is_keyed_by_source_and_flags_and_joins_a_background_build(builds, monkeypatch):
    engines.prepare(PROGRAM)
    engines.sample(PROGRAM, DATA, SHORT)
    cache.build(PROGRAM)
    assert len(builds) == 1
    cache.build(PROGRAM.replace("normal(3, 2)", "normal(40, 1)"))
    monkeypatch.setattr(configuration, "is_parallel", lambda code: True)
    cache.build(PROGRAM)
    assert len(builds) == 3


def test_a_damaged_executable_is_built_again(builds):
    executable = cache.build(PROGRAM)[0]
    executable.write_bytes(executable.read_bytes()[:1000])
    assert engines.sample(PROGRAM, DATA, SHORT).draws["b"].shape == (1, 10, 1)
    assert len(builds) == 2


def test_a_full_disk_leaves_nothing_that_passes_for_a_build(builds, monkeypatch):
    def cut_short(source, target):
        Path(target).write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(cache, "shutil", SimpleNamespace(copy=cut_short))
        with pytest.raises(EngineError, match=r"disk is full.*STANFLOW_CACHE"):
            cache.build(PROGRAM)
    assert engines.sample(PROGRAM, DATA, SHORT).draws["b"].shape == (1, 10, 1)


def test_a_cache_that_cannot_be_written_names_the_remedy(builds, tmp_path):
    (tmp_path / "cache").write_text("a file, which even root cannot write into")
    with pytest.raises(EngineError, match="Set STANFLOW_CACHE"):
        cache.build(PROGRAM)
    assert {f.check: f.verdict for f in engines.doctor()}["cache"] is Verdict.FAIL


def test_chains_that_run_out_of_room_are_not_a_fit():
    cache.build(PROGRAM)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))"
    fit = python(f"{limit}\nengines.sample(PROGRAM, DATA, engines.Sampler(warmup=50))")
    last = fit.communicate()[1].splitlines()[-1]
    assert "EngineError" in last
    assert "disk space" in last
    shutil.rmtree(Path(last.rpartition("kept in ")[2].rstrip(".")).parents[1])


def test_a_killed_chain_is_named_and_its_files_are_kept(tmp_path, monkeypatch):
    cache.build(PROGRAM)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with ThreadPoolExecutor() as pool:
        fit = pool.submit(engines.sample, PROGRAM, DATA, Sampler(chains=2, warmup=10**8))
        eventually(lambda: list(tmp_path.glob("**/*_2.csv")))
        running(psutil.Process(), "_2.csv")[0].kill()
        with pytest.raises(EngineError, match=f"chain 2 was ended by SIGKILL.*{tmp_path}"):
            fit.result()
    assert list(tmp_path.glob("**/*_2.csv"))
    assert not running(psutil.Process(), "_1.csv")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_chain_outlives_python(number, tmp_path):
    cache.build(PROGRAM)
    statement = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "engines.sample(PROGRAM, DATA, engines.Sampler(chains=64, warmup=10**8))"
    )
    fit = python(statement, TMPDIR=str(tmp_path))
    eventually(lambda: running(fit, "_2.csv"))
    children = fit.children(recursive=True)
    fit.send_signal(number)
    fit.communicate()
    assert eventually(lambda: all(map(gone, children)) and not list(tmp_path.iterdir()))


def test_an_interrupted_build_leaves_no_compiler_and_no_entry(tmp_path):
    cache.build(PROGRAM)
    fit = python("engines.sample(PROGRAM, DATA, engines.Sampler())", STANFLOW_CACHE=str(tmp_path))
    compiling = eventually(lambda: running(fit, "model.hpp"))
    fit.terminate()
    fit.communicate()
    assert eventually(lambda: all(map(gone, compiling)))
    assert [path.suffix for path in (tmp_path / "models").iterdir() if path.suffix != ".lock"] == []


@pytest.mark.parametrize(
    ("output", "diagnosis"),
    [
        ("error: PCH file built from a different branch", "make clean-all"),
        ("cannot create main.d: Permission denied", "cannot be written to"),
        ("make: g++: No such file or directory", "compiler"),
    ],
)
def test_a_broken_toolchain_is_diagnosed_and_its_log_saved(users_cmdstan, output, diagnosis):
    users_cmdstan(output)
    with pytest.raises(EngineError, match=f"toolchain.*{diagnosis}") as raised:
        cache.build(PROGRAM)
    assert output in Path(str(raised.value).rpartition(" is in ")[2].rstrip(".")).read_text()


def test_a_missing_make_and_a_wrong_cmdstan_are_toolchain_problems(users_cmdstan, tmp_path):
    with pytest.raises(EngineError, match="not on the PATH"):
        cache.build(PROGRAM)
    (tmp_path / "cmdstan" / "makefile").write_text("CMDSTAN_VERSION := 2.26.1\n")
    with pytest.raises(EngineError, match=r"2\.26\.1; stanflow needs"):
        cache.build(PROGRAM)
    (tmp_path / "cmdstan" / "makefile").unlink()
    assert "no makefile" in {f.check: f.message for f in engines.doctor()}["CmdStan"]


def test_an_interrupted_install_is_not_used_and_is_started_afresh(no_toolchain, monkeypatch):
    def fetch(prefix, specs):
        for name in ("bin/clang++", "bin/cmdstan/makefile", "bin/cmdstan/bin/stanc"):
            (prefix / name).parent.mkdir(parents=True, exist_ok=True)
            (prefix / name).touch()
        if not attempts:
            attempts.append(specs)
            raise KeyboardInterrupt
        return ["package cmdstan"]

    attempts = []
    monkeypatch.setattr(installation, "fetch", fetch)
    with pytest.raises(KeyboardInterrupt):
        installation.require()
    assert "incomplete" in {f.check: f.message for f in engines.doctor()}["CmdStan"]
    assert installation.require() == discovery.find()


def test_the_order_of_discovery(no_toolchain, tmp_path, monkeypatch):
    theirs = tmp_path / ".cmdstan" / "cmdstan-2.38.0"
    theirs.mkdir(parents=True)
    (theirs / "makefile").write_text("CMDSTAN_VERSION := 2.38.0\n")
    assert (discovery.find().cmdstan, "CMDSTAN" in os.environ) == (theirs, False)
    own = discovery.Toolchain(tmp_path, "stanflow's own", tmp_path)
    monkeypatch.setattr(discovery, "installed", lambda: own)
    assert discovery.find() == own
    monkeypatch.setenv("CMDSTAN", str(theirs))
    assert discovery.find().cmdstan == theirs


@pytest.mark.validate
def test_a_fresh_toolchain_at_an_awkward_path_mends_a_damaged_header(tmp_path, monkeypatch):
    monkeypatch.delenv("CMDSTAN", raising=False)
    monkeypatch.setenv("STANFLOW_TOOLCHAIN", str(tmp_path / "größe und mehr"))
    monkeypatch.setenv("STANFLOW_CACHE", str(tmp_path / "cache"))
    installation.install()
    assert "größe und mehr" in engines.setup()
    next(discovery.own_prefix().glob("bin/cmdstan/stan/src/stan/model/*.gch/*.gch")).write_bytes(
        b"damaged"
    )
    assert {finding.verdict for finding in engines.doctor()} == {Verdict.PASS}
    shutil.rmtree(discovery.own_prefix())


@pytest.mark.validate
@pytest.mark.parametrize("version", ["2.37", "2.38", "2.39"])
def test_a_users_own_cmdstan(version, tmp_path, monkeypatch):
    installation.fetch(tmp_path / "conda", [f"cmdstan={version}"])
    monkeypatch.setenv("CMDSTAN", str(tmp_path / "conda" / "bin" / "cmdstan"))
    monkeypatch.setenv("STANFLOW_CACHE", str(tmp_path / "cache"))
    code = PROGRAM.replace("unset[1] = 1;", "unset[1] = pareto_rng(1, 2);")
    run = engines.sample(code, DATA, Sampler())
    assert run.info["versions"]["cmdstan"].startswith(version)
    assert run.draws["b"].mean() == pytest.approx(3, abs=4 * 2 / 2000**0.5)
    values = {name: value[0] for name, value in run.draws.items()}
    made = engines.Evaluator(code, DATA | {"fault": 4}).generate(values)
    assert made.failed.tolist() == (values["b"][:, 0] > 3).tolist()
    shutil.rmtree(tmp_path / "conda")


@pytest.mark.slow
def test_a_gradient_that_fails_at_the_start_is_not_blamed_on_the_data():
    # Stan's first look keeps the constant density, and the gradient's drops it.
    code = """
    parameters {
      real a;
    }
    model {
      0 ~ normal(a, 1);
      target += 9;
      5 ~ std_normal();
      if (target() > 0) {
        reject("here");
      }
    }
    """
    with pytest.raises(EngineError, match=r"no gradient at its starting point: here(.|\n)*seed"):
        engines.sample(code, {}, SHORT)
