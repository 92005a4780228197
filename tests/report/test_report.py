import base64
import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import arviz as az
import browsing
import matplotlib
import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient
from predictive.made_up import fit_from
from predictive.programs import CENTRED_SCHOOLS, fitted, model, simulated
from rich.cells import cell_len

import stanflow as sf
from stanflow import library
from stanflow.findings import Verdict
from stanflow.report import estimates, terminal
from stanflow.report.pages import html
from stanflow.workflow import reporting

LABELS = [
    "<b>x</b> & co",
    "$5% to $10_",
    "=SUM(A1)",
    "米津玄師",
    "Beyoncé",
    "_a",
    "a\x1b[31mb",
    "قمر",
]


def whole(report):
    """The page, having made sure that no step and no figure met a fault."""
    assert "fault in stanflow" not in report.html
    assert "Not drawn" not in report.html
    return report.html


def figure_text(page):
    images = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', page)
    trees = (ElementTree.fromstring(base64.b64decode(image)) for image in images)
    return {node.text for tree in trees for node in tree.findall(".//{*}text")}


@pytest.fixture(scope="module")
def labelled():
    rng, names = np.random.default_rng(1), np.repeat(LABELS, 6)
    table = pd.DataFrame({"<i>who": names, "$y$": rng.normal(np.repeat(np.arange(8) * 10, 6))})
    bind = {"y": "$y$", "group": "<i>who"}
    return sf.Model("hierarchical_normal", table, bind=bind, engine="stanli").fit().report()


@pytest.mark.slow
def test_labels_stay_text_and_keep_their_own_numbers(labelled):
    page, drawn = whole(labelled), figure_text(labelled.html)
    assert "<b>x" not in page
    assert "<i>who" not in page
    assert "theta[&lt;b&gt;x&lt;/b&gt; &amp; co]" in page
    assert "$y$" in drawn
    for k, label in enumerate(LABELS):
        assert label.replace("\x1b", " ") + " (n = 6)" in drawn
        assert labelled.summary.loc[f"theta[{label}]", "mean"] == pytest.approx(10 * k, abs=2)


def test_terminal_columns_line_up_and_hold_no_control_character(labelled):
    lines = terminal.plain(estimates.table(labelled.summary)).split("\n")
    assert len(set(map(cell_len, lines))) == 1
    assert "\x1b" not in "".join(lines) + labelled.text


def test_the_page_opens_offline_without_errors_and_labels_stay_text(labelled, tmp_path):
    requests, errors = [], []
    with browsing.chromium() as browser:
        page = browser.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.goto(html.write(labelled.html, tmp_path / "report.html").as_uri())
        assert page.locator(".card").count() == 4
        assert page.locator("b", has_text=re.compile("^x$")).count() == 0
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert errors == []


@pytest.mark.slow
def test_a_notebook_shows_the_report_inline(tmp_path):
    cell = "import stanflow as sf\nsf.Model('beta_binomial', engine='stanli').fit().report()"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell)])
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    shown = notebook.cells[0].outputs[-1]["data"]
    assert shown["text/html"].startswith("<iframe")
    assert "Fit to the data" in shown["text/html"]
    assert "Computation" in shown["text/plain"]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_the_beta_binomial_is_quiet_and_its_report_is_data_too(tmp_path):
    settings = dict(matplotlib.rcParams)
    fit = sf.Model("beta_binomial", engine="stanli").fit()
    report = fit.report(tmp_path / "new folder" / "coin.html")
    assert report.path.read_text(encoding="utf-8") == whole(report) == fit.report().html
    assert not {f.verdict for f in report.findings} & {Verdict.WARNING, Verdict.FAIL}
    results = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert list(results["verdicts"]) == ["computation", "priors", "fit", "prediction"]
    assert results["estimates"]["pi"]["mean"] == fit.summary().loc["pi", "mean"]
    assert "Estimates: density pi" in report.figures
    assert report.tables["Main estimates"].iloc[0, 0] == "pi"
    assert dict(matplotlib.rcParams) == settings
    with pytest.raises(sf.StanflowError, match="cannot write the report"):
        fit.report(tmp_path)


@pytest.mark.slow
def test_centred_eight_schools_exits_3_and_points_at_the_line(tmp_path):
    (tmp_path / "schools.stan").write_text(CENTRED_SCHOOLS)
    command = [
        "run",
        "schools.stan",
        "--as-written",
        library.data_path("eight_schools.csv"),
        "--engine",
        "stanli",
    ]
    script = "from stanflow.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", script, *command, "--as-written", "-o", "out"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    words = " ".join(done.stdout.split())
    assert done.returncode == 3
    assert "Line 14 is a centred hierarchy" in words
    assert "+ vector<offset=mu, multiplier=tau>[J] theta;" in words
    assert "do not rely on these estimates" in words
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "<mark>  vector[J] theta;</mark>" in page
    assert '<section id="computation">' in page  # folded only when clean


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "figure"),
    [
        ("normal", "y band"),
        ("count", "y distribution"),
        ("binary", "y mean by the prediction"),
        ("grouped", "y sd by g"),
    ],
)
def test_figures_suit_the_likelihood(kind, figure):
    report = fitted(*simulated(kind, 0)).report()
    assert '<details id="computation">' in whole(report)
    assert f"Fit to the data: {figure}" in report.figures
    assert ("Fit to the data: y distribution" in report.figures) == (kind != "binary")


def test_a_refusal_names_its_line_and_the_rest_goes_on():
    code = """functions { real odd_lpdf(real y, real m) { return -square(y - m); } }
    data { int N; vector[N] y; }
    parameters { real m; }
    model {
      for (n in 1:N) y[n] ~ odd(m);
    }"""
    report = fitted(code, {"y": np.linspace(-1, 1, 20)}).report()
    whole(report)
    verdicts = {key: finding.verdict for key, finding in report.verdicts.items()}
    assert verdicts["priors"] == verdicts["fit"] == verdicts["prediction"] == Verdict.NOT_CHECKED
    assert verdicts["computation"] == Verdict.PASS
    assert report.verdicts["fit"].message.startswith("Not checked, because")
    assert report.verdicts["fit"].line == 5


def test_a_step_or_figure_that_breaks_does_not_stop_the_rest(monkeypatch):
    def broken(*_, **__):
        raise ZeroDivisionError("broken on purpose")

    monkeypatch.setattr("stanflow.comparison.cross_validation.assessment.assess", broken)
    monkeypatch.setattr("stanflow.report.figures.checks.chains._energy", broken)
    report = fitted(*simulated("normal", 0)).report()
    assert report.verdicts["prediction"].verdict == Verdict.NOT_CHECKED
    assert "broken on purpose" in report.verdicts["prediction"].message
    assert report.verdicts["fit"].verdict == Verdict.PASS
    assert "Not drawn: energy" in report.html
    assert "Computation: ranks" in report.figures


@pytest.mark.parametrize(
    ("code", "data"),
    [
        ("parameters { real a; } model { a ~ normal(0, 1); }", None),
        ("data { int y; } model { y ~ binomial(10, 0.5); }", {"y": 4}),
        ("generated quantities { real z = normal_rng(0, 1); }", None),
    ],
)
def test_programs_without_data_or_parameters_get_a_report(code, data):
    report = fitted(code, data).report()
    assert report.ok
    assert "No problem found" in whole(report)


@pytest.mark.slow
def test_thousands_of_parameters_make_a_small_page():
    code = """data { int J; vector[J] y; } parameters { vector[J] t; }
    model { t ~ normal(0, 1); y ~ normal(t, 1); }"""
    rng = np.random.default_rng(1)
    y = rng.normal(0, np.sqrt(2), 2000)
    bound = model(code, {"y": y})
    report = fit_from(bound, {"t": rng.normal(y / 2, np.sqrt(0.5), (2, 100, 2000))}).report()
    assert len(whole(report).encode()) < 1_500_000
    assert len(report.tables["Main estimates"]) == 8
    assert f"t[{report.summary['mean'].argmax() + 1}]" in report.html
    assert len(report.summary) == 2000


def test_the_priors_have_a_report_of_their_own():
    report = reporting.prior_report(sf.Model("bike_regression", engine="stanli").problem)
    assert report.ok
    assert list(report.verdicts) == ["priors"]
    assert "mean of rides" in figure_text(whole(report))
    assert json.dumps(report.to_dict(), allow_nan=False)


@pytest.mark.parametrize(
    "plot",
    [
        "plot_trace",
        "plot_dist",
        "plot_forest",
        "plot_rank",
        "plot_pair",
        "plot_energy",
        "plot_ppc_dist",
        "plot_loo_pit",
        "plot_prior_posterior",
    ],
)
def test_arvizs_main_plots_work_on_a_fit(plot, arviz_tree):
    figure = getattr(az, plot)(arviz_tree, backend="matplotlib").viz["figure"].item()
    assert any(axes.has_data() for axes in figure.axes)
    plt.close(figure)


@pytest.fixture(scope="module")
def arviz_tree():
    plt.switch_backend("agg")
    y = np.random.default_rng(1).normal(3, 1, 30)
    return sf.Model("normal", {"y": y}, engine="stanli").fit(draws=200).to_arviz()
