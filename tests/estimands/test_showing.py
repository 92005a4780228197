"""Estimates in figures, tables, the report and the shell."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from normal_model import with_draws
from numpy.testing import assert_allclose
from regressions import DRAWS, REGRESSIONS, SITES, eta, table
from scipy.special import expit

import stanflow as sf
from stanflow.cli import main
from stanflow.estimands import main_effects

NORMAL = REGRESSIONS["normal"]


def dots(axes):
    return [line.get_xydata() for line in axes.lines if line.get_marker() == "o"]


def test_an_effect_is_drawn_over_its_data():
    effect = NORMAL.fit().effect("x", at={"site": "elm"})
    axes = Figure().add_subplot()
    assert effect.plot(axes) is axes.figure
    assert_allclose(axes.lines[0].get_ydata(), effect.table["mean"])
    elm = table().query("site == 'elm'")[["x", "amount"]].to_numpy()
    assert_allclose(np.sort(dots(axes)[0], axis=0), np.sort(elm, axis=0))


def test_curves_on_the_same_axes_get_their_own_colours_and_names():
    fit = NORMAL.fit()
    (axes,) = fit.effect("x").plot(label="all").axes
    fit.effect("x", at={"site": "elm"}).plot(axes, label="elm")
    legend = axes.get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["all", "elm"]
    assert len({line.get_color() for line in legend.get_lines()}) == 2


def test_successes_are_drawn_as_pooled_proportions():
    (axes,) = REGRESSIONS["binomial"].fit().effect("z").plot().axes
    totals = table().groupby("z")[["count", "trials"]].sum()
    assert_allclose(
        sorted(dots(axes)[0].tolist()), np.c_[[0, 1], totals["count"] / totals["trials"]]
    )
    assert axes.get_ylabel() == "proportion of y"


def test_groups_of_an_ordinal_outcome_get_facets():
    figure = REGRESSIONS["ordinal"].fit().effect("x", by="site").plot()
    assert [axes.get_title("left") for axes in figure.axes] == list(SITES)
    assert [text.get_text() for text in figure.axes[0].get_legend().texts] == [
        f"y = {k}" for k in range(1, 5)
    ]


def test_labels_stay_text_in_a_figure(tmp_path):
    labels = np.array(["$a_{$", "_b", "<c>", "d"])
    rows = table().assign(y=lambda t: t["amount"], site=labels[np.arange(40) % 4])
    fit = with_draws(NORMAL.code, rows, DRAWS)
    curves = fit.effect("x", by="site").plot()
    assert {text.get_text() for text in curves.axes[0].get_legend().texts} == set(labels)
    for figure in (curves, fit.effect("site").plot(), fit.average(by="site").plot()):
        figure.savefig(tmp_path / "figure.png")
        assert figure._repr_png_().startswith(b"\x89PNG")


def test_the_report_states_each_main_effect():
    report = REGRESSIONS["logistic"].fit().report()
    chances = [expit(eta(table().assign(z=z))).mean() for z in (0, 1)]
    assert (
        f"`z`, going from 0 to 1, the chance of y differs on average by {np.diff(chances)[0]:.3f}"
        in (" ".join(effect.sentence for effect in report.analysis.effects.effects))
    )
    assert "Average effects: chance of y by x" in report.figures


@pytest.mark.slow
def test_the_interval_from_a_sample_of_rows_allows_for_the_sampling(monkeypatch):
    monkeypatch.setattr(main_effects, "_ROWS_OF_A_SENTENCE", 200)
    rows = table(3000).assign(y=lambda t: t["count"], x=lambda t: 2 * t["x"])
    narrow = {
        name: v.mean(axis=(0, 1)) + 1e-3 * (v - v.mean(axis=(0, 1))) for name, v in DRAWS.items()
    }
    fit = with_draws(REGRESSIONS["count"].code, rows, narrow)
    exact, covered = fit.contrast({"z": (0, 1)}).draws.mean(), 0
    for seed in range(8):
        effects = main_effects.main_effects(fit.problem, fit.posterior, seed).effects
        (sentence,) = (each.sentence for each in effects if "`z`" in each.sentence)
        lower, upper = re.search(r"a random 200 rows: (\S+) to (\S+)\)", sentence).groups()
        covered += float(lower) < exact < float(upper)
    assert covered >= 5  # of 8, which fails once in 200 times if the coverage is 90%


def test_fits_are_set_side_by_side():
    fits = {"plain": NORMAL.fit(), "ordinal": REGRESSIONS["ordinal"].fit()}
    with pytest.warns(UserWarning, match="failed its checks"):
        cells = sf.table(fits, ["cuts[1]", "b"])
    lower, upper = np.quantile(DRAWS["b"], [0.025, 0.975])
    digits = 2 + (DRAWS["b"].std(ddof=1) < 0.1)
    expected = f"{DRAWS['b'].mean():.{digits}f} ({lower:.{digits}f} to {upper:.{digits}f})"
    assert list(cells.index) == ["cuts[1]", "b"]
    assert list(cells["plain"]) == ["", expected]
    with pytest.raises(sf.StanflowError, match="'cut', which is not among the draws"):
        sf.table(fits, "cut")


def test_a_summary_has_the_rows_asked_for():
    whole, chosen = NORMAL.fit().summary(), NORMAL.fit().summary(var_names=["s", "a[oak]"])
    pd.testing.assert_frame_equal(chosen, whole.loc[["s", "a[oak]"]])


def test_a_fit_of_the_first_format_answers_from_the_columns_that_it_holds():
    fit = sf.load(Path(__file__).parents[1] / "storage" / "format-1.nc")
    rows = {"town": ["Malmö", "Lund"], "size": 4, "kind": "flat"}
    contrast = fit.contrast({"size": (4, 6)}, over=rows)
    assert_allclose(contrast.draws, 2 * fit.posterior["b"][..., 0])
    with pytest.raises(sf.DataError, match="Give the fitted table as `over`"):
        fit.average()


@pytest.mark.slow
def test_the_shell_writes_tables_and_figures(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fit = REGRESSIONS["binomial"].fit()
    fit.save("saved.nc")

    def shell(line):
        with pytest.raises(SystemExit) as ending:
            main(line.split())
        return ending.value.code

    assert shell("effect saved.nc x --values 1,2 --by site --at z=1 -o out") == 3  # 60 draws fail
    written, effect = (
        pd.read_csv("out/effect-x-site.csv"),
        fit.effect("x", values=[1, 2], by="site", at={"z": 1}),
    )
    assert_allclose(written["mean"], effect.table["mean"])
    assert_allclose(written["proportion_upper"], effect.proportion.table["upper"])
    assert Path("out/effect-x-site.svg").read_text().startswith("<?xml")
    assert shell("contrast saved.nc site=ash,oak --ratio -o ratio.pdf") == 3
    assert Path("ratio.pdf").read_bytes().startswith(b"%PDF")
    assert "at site = oak, over that at site = ash" in capsys.readouterr().out
    assert shell("contrast saved.nc site=ash") == 2
    assert shell("effect saved.nc x -o effect.docx") == 2
    assert shell("effect saved.nc x --at x=1") == 2
    assert "so `--at` cannot also set it" in capsys.readouterr().err
