"""With no compiler to be had, stanli is used, that is said once, and nothing is downloaded.

`make windows` runs a real Windows Python. Here the systems are only pretended.
"""

import sys
from types import SimpleNamespace

import pytest

import stanflow as sf
from stanflow import course, engines
from stanflow.engines import sampling
from stanflow.engines.toolchain import installation
from stanflow.findings import Verdict

REMEDIES = {"win32": "install_cmdstan --compiler", "darwin": "xcode-select --install"}


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    monkeypatch.delenv("CMDSTAN", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("STANFLOW_TOOLCHAIN", str(tmp_path / "toolchain"))
    monkeypatch.setattr(sampling, "_announced", set())
    monkeypatch.setattr(installation, "_failures", {})


@pytest.fixture(params=REMEDIES)
def remedy(request, tmp_path, monkeypatch):
    select = tmp_path / "xcode-select"
    select.write_text("#!/bin/sh\nexit 2\n")
    select.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(installation, "sys", SimpleNamespace(platform=request.param))
    monkeypatch.setattr(installation, "fetch", lambda *_: pytest.fail("a download began"))
    installation._has_command_line_tools.cache_clear()
    return REMEDIES[request.param]


def test_the_default_engine_gives_way_to_stanli(remedy, capsys):
    for _ in range(2):
        fit = sf.Model("beta_binomial").fit(draws=200)
    assert fit.report().to_dict()["provenance"]["engine"] == "stanli"
    (said,) = capsys.readouterr().err.splitlines()
    assert said.startswith("Using stanli")
    assert remedy in said


def test_what_needs_cmdstan_names_the_remedy(remedy):
    with pytest.raises(sf.EngineError, match=remedy):
        sf.Model("beta_binomial").fit("pathfinder")
    with pytest.raises(sf.EngineError, match=remedy):
        engines.setup()
    assert remedy in {finding.check: finding.message for finding in engines.doctor()}["CmdStan"]


def test_the_course_passes_over_what_needs_cmdstan(remedy, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    result = course.run(["hemophilia", "mixture_variational"])
    assert result.ok
    assert not result.engine_failed
    assert result.outcomes["mixture_variational"].finding.verdict is Verdict.NOT_CHECKED
    assert "1 more needs CmdStan" in repr(result)


def test_a_channel_that_does_not_answer_is_tried_once(tmp_path, monkeypatch, capsys):
    (tmp_path / "rattler.py").write_text(
        "class VirtualPackage:\n    detect = list\n"
        "async def solve(*args, **options):\n"
        f"    print(file=open({str(tmp_path / 'tries')!r}, 'a'), flush=True)\n"
        "    raise OSError('dns error')\n"
    )
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    for _ in range(2):
        assert sf.Model("beta_binomial").fit(draws=200).posterior
    (said,) = capsys.readouterr().err.splitlines()
    assert "dns error" in said
    assert (tmp_path / "tries").read_text() == "\n"
    with pytest.raises(sf.EngineError, match=r"conda-forge: dns error.*network"):
        engines.setup()
    assert (tmp_path / "tries").read_text() == "\n\n"
