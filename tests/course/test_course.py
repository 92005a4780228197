"""The runner, its pages and the files that it hands out. `make course` runs every example."""

import ast
import os
import re
import shutil
import subprocess
import sys

import browsing
import pytest

import stanflow as sf
from stanflow import course
from stanflow.cli import main
from stanflow.course import references, syllabus
from stanflow.course.execution import execute

QUICK = ["hemophilia", "beta_binomial", "globe"]


def shell(*arguments):
    with pytest.raises(SystemExit) as ending:
        main(["course", "--engine", "stanli", *map(str, arguments)])
    return ending.value.code


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Change a copy of the examples, which the course then runs."""
    copy = shutil.copytree(syllabus._EXAMPLES, tmp_path / "examples")
    monkeypatch.setattr(syllabus, "_EXAMPLES", copy)

    def change(file, old, new):
        text = (copy / file).read_text(encoding="utf-8")
        assert old in text
        (copy / file).write_text(text.replace(old, new), encoding="utf-8")

    return change


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("course")
    assert shell(*QUICK, "--seed", 7, "-o", folder) == 0
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "file", "old", "new", "missed"),
    [
        ("bikes_plain", "bikes.stan", "normal(100, 40)", "normal(100, 20)", "beta1: median"),
        ("gamma_poisson", "gamma_poisson.py", "lambda_shape=3", "lambda_shape=3.5", "Stan: mean"),
    ],
)
def test_a_changed_prior_fails_its_example(edit, tmp_path, capsys, name, file, old, new, missed):
    assert shell(name, "-o", tmp_path / "out") == 0
    edit(file, old, new)
    assert shell(name, "-o", tmp_path / "out") == 3
    assert f"{missed} is " in capsys.readouterr().out
    assert "<td>NO</td>" in (tmp_path / "out" / f"{name}.html").read_text(encoding="utf-8")


def test_a_broken_example_fails_and_says_why(edit):
    edit("hemophilia.py", '"carrier": 0.5**2', '"<b>carrier": 0.25')
    result = course.run(["hemophilia"])
    assert not result.ok and not result.engine_failed
    assert "one number for each hypothesis" in str(result)
    assert "one number for each hypothesis" in result.files["hemophilia.html"]


def test_a_failing_engine_is_told_from_a_mismatch(edit, tmp_path):
    edit("newcomb.stan", "target += -log(sigma);", 'reject("never");')
    assert shell("newcomb", "-o", tmp_path / "out") == 1


def test_a_file_of_the_users_is_not_overwritten(tmp_path):
    (tmp_path / "hemophilia.py").write_text("mine")
    assert shell("hemophilia", "-o", tmp_path) == 2
    assert (tmp_path / "hemophilia.py").read_text() == "mine"


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["glob"], {}, "Did you mean globe"),
        (["../model"], {}, "no example"),
        (None, {"engine": "jags"}, "unknown engine"),
        (None, {"seed": -1}, "seed must be"),
    ],
)
def test_bad_requests_are_refused(names, options, message):
    with pytest.raises(sf.StanflowError, match=message):
        course.run(names, **options)


def test_every_example_and_program_is_in_the_course():
    shipped = {path.name for path in syllabus._EXAMPLES.iterdir() if path.is_file()}
    assert shipped == {file for file in course.file_names() if file.endswith((".py", ".stan"))}
    for name in course.NAMES:
        assert sum(hasattr(module, name) for module in references._MODULES) == 1
        assert "?" in syllabus.heading(name)[1]
        assert name in course.listing()


@pytest.mark.parametrize("name", course.NAMES)
def test_examples_use_only_public_names(name):
    for node in ast.walk(ast.parse(syllabus.handout(name)[f"{name}.py"])):
        match node:
            case ast.ImportFrom(module) if module.startswith("stanflow"):
                assert module == "stanflow.course.figures"
            case ast.Import(names):
                assert not any(alias.name.startswith("stanflow.") for alias in names)
            case ast.Attribute(ast.Name("sf"), attribute):
                assert attribute in sf.__all__
            case ast.Attribute(_, attribute):
                assert not attribute.startswith("_") and attribute != "problem"


def test_the_seed_decides_the_draws():
    def kept(seed):
        files = syllabus.handout("importance", SEED=seed)
        return execute("importance", files).checks[-1].ours.value

    assert kept(1) == kept(1) != kept(2)


def test_a_table_is_handed_out_with_its_credit():
    assert "Grogan and Wirth" in syllabus.handout("midges")["data-sources.md"]


@pytest.mark.slow
def test_every_link_leads_to_a_file_that_was_announced(site):
    assert {path.name for path in site.iterdir() if path.is_file()} == {*course.file_names(QUICK)}
    for page in site.glob("*.html"):
        links = re.findall(r'<a [^>]*href="([^"]+)"', page.read_text(encoding="utf-8"))
        assert links and all((site / link).is_file() for link in links)


@pytest.mark.slow
def test_a_handout_runs_by_itself(site, tmp_path):
    for file in ("globe.py", "globe.stan"):
        shutil.copy(site / file, tmp_path)
    assert 'SEED = 7\nENGINE = "stanli"' in (tmp_path / "globe.py").read_text(encoding="utf-8")
    (tmp_path / "figure-1.png").write_text("mine")
    ran = subprocess.run([sys.executable, "globe.py"], cwd=tmp_path, capture_output=True, text=True)
    assert "P(p < 0.5) = 0.1718746" in ran.stdout, ran.stderr
    assert (tmp_path / "figure-1.png").read_text() == "mine"
    assert (tmp_path / "figure-3.png").read_bytes().startswith(b"\x89PNG")


def test_the_pages_can_be_browsed_on_a_phone_and_printed_whole(site):
    with browsing.chromium() as browser:
        page = browser.new_page(viewport={"width": 360, "height": 700})
        page.goto((site / "index.html").as_uri())
        page.get_by_role("link", name="Globe tossing").click()
        page.wait_for_url("**/globe.html")
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True, True]
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        source = page.get_by_role("cell", name="computed: closed form").first.bounding_box()
        assert source["x"] + source["width"] <= 360
        assert browsing.lost_in_print(page, "pre, td") == []


def command(*arguments, one_core=False):
    """In a process of its own, which alone takes the command line's short cuts."""

    def pin():
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    line = [sys.executable, "-m", "stanflow", "course", *arguments]
    done = subprocess.run(
        line, capture_output=True, text=True, preexec_fn=pin if one_core else None
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_an_example_that_shows_a_reports_figures_passes_alone(tmp_path):
    assert "The example agrees" in command("bikes", "--engine", "stanli", "-o", tmp_path)


@pytest.mark.validate
@pytest.mark.parametrize("name", course.NAMES)
def test_each_example_passes_alone(name, tmp_path):
    assert "The example agrees" in command(name, "-o", tmp_path)


@pytest.mark.validate
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="cannot keep to one core")
def test_the_whole_course_passes_on_one_core(tmp_path):
    assert f"All {len(course.NAMES)} examples agree" in command("-o", tmp_path, one_core=True)


@pytest.mark.validate
@pytest.mark.parametrize("seed", range(1, 6))
def test_the_whole_course_passes(seed):
    result = course.run(seed=seed)
    assert result.ok, result
