"""`score`, `forecast`, and `compare` on held-out rows and on the future."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from series_models import autoregression, kalman, simulated, state_space

import stanflow as sf

Y = simulated(64)


@pytest.fixture
def saved(shell):
    for lags in (1, 2):
        autoregression(Y[:60], lags).save(f"ar{lags}.nc")
    pd.DataFrame({"y": Y[60:]}).to_csv("test.csv", index=False)


def test_score_writes_what_the_call_gives(shell, saved):
    result, score = shell("score ar1.nc test.csv -o s"), sf.load("ar1.nc").score("test.csv")
    assert (result.code, result.err) == (0, "")
    assert "On 4 held-out observations" in result.out
    assert pd.read_csv("s/score.csv").crps[0] == pytest.approx(score.table.crps["y"])
    np.testing.assert_allclose(pd.read_csv("s/score_pointwise.csv").elpd, score.pointwise)
    assert "no figure" in shell("score ar1.nc test.csv -o s.png").err


@pytest.mark.slow
def test_compare_takes_a_test_table_or_a_first_row(shell, saved):
    assert "By held-out scores on 4" in shell("compare ar1.nc ar2.nc --test test.csv").out
    assert (
        "leave-future-out cross-validation on 4" in shell("compare ar1.nc ar2.nc --future 57").out
    )
    assert "choose one" in shell("compare ar1.nc ar2.nc --future 57 --kfold 3").err


def test_forecast_writes_a_table_and_a_figure(shell):
    state_space(Y[:10], times=range(2001, 2011)).save("level.nc")
    assert "2012" in shell("forecast level.nc 2 -o f").out
    table, exact = pd.read_csv("f/forecast.csv"), kalman([*Y[:10], np.nan, np.nan])
    assert table.time.tolist() == [2011, 2012]
    np.testing.assert_allclose(table["mean"], exact.mean()[10:], atol=4 * table.sd[1] / 4000**0.5)
    assert "Forecast of y" in Path("f/forecast.svg").read_text()
    Path("later.csv").write_text("time\n2013\n2020\n")
    for suffix, start in (("png", b"\x89PNG"), ("pdf", b"%PDF")):
        assert shell(f"forecast level.nc later.csv -o later.{suffix}").code == 0
        assert Path(f"later.{suffix}").read_bytes().startswith(start)
