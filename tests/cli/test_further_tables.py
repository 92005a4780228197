"""Further tables in the shell."""

from pathlib import Path

import pandas as pd
import pytest

RUN = "run normal_regression homes.csv counties.csv formula=y~uranium --engine stanli -o out"


@pytest.mark.slow
def test_a_change_to_any_table_makes_a_run_stale(shell):
    Path("homes.csv").write_text("county,y\n" + "Cook,1\nLake,4\nCook,2\nLake,5\n" * 5)
    slopes = []
    for cook, lake in ((0, 1), (1, 0)):
        Path("counties.csv").write_text(f"county,uranium\nCook,{cook}\nLake,{lake}\n")
        assert "up to date" not in shell(RUN).err
        slopes.append(pd.read_csv("out/summary.csv", index_col=0)["mean"]["beta[uranium]"])
    assert slopes[0] > 2.5 and slopes[1] < -2.5
    assert "up to date" in shell(RUN).err
    assert "counties.csv" in Path("out/report.html").read_text(encoding="utf-8")

    Path("new.csv").write_text("county\nLake\nCook\n")
    assert shell("predict out new.csv counties.csv").code == 0
    assert pd.read_csv("out/predictions.csv")["expected_mean"].round(1).tolist() == [4.5, 1.5]


def test_a_further_table_that_is_not_there_is_named(shell):
    assert "'counties.csv' would be a further table" in shell(RUN).err
