"""`stanflow simulate` writes a table that `stanflow run` reads back."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

TRIAL = """data { int N, J; array[N] int<lower=1, upper=J> arm; vector[N] x; vector[N] y; }
parameters { vector[J] a; real<lower=0> sigma; }
model { a ~ normal(0, 50); sigma ~ exponential(1); y ~ normal(a[arm] + x, sigma); }
"""
DESIGN = "id;arm;dose\n007;treated;0,5\n008;control;1,5\n009;treated;2\n010;control;3,25\n"
MODEL = "trial.stan {} x=dose y=gain --engine stanli"


def test_a_design_gets_its_outcomes_and_can_then_be_fitted(shell):
    Path("trial.stan").write_text(TRIAL)
    Path("design.csv").write_text(DESIGN)
    design = MODEL.format("design.csv")
    result = shell(f"simulate {design} sigma=0.01", 'a={"treated": 20, "control": 10}')
    assert result.code == 0, result.err
    table = pd.read_csv("out/trial/simulated.csv", dtype={"id": str})
    assert list(table) == ["id", "arm", "dose", "gain"]
    assert list(table.id) == ["007", "008", "009", "010"]
    assert np.allclose(table.gain, [20.5, 11.5, 22, 13.25], atol=0.05)
    assert json.loads(Path("out/trial/parameters.json").read_text())["a"] == [10, 20]
    read_back = shell(f"explain {MODEL.format('out/trial/simulated.csv')}")
    assert read_back.code == 0 and "column 'gain'" in read_back.out

    assert shell(f"prior {design} --draws 100").code == 0
    refused = shell(f"run {design} -o never")
    assert refused.code == 2 and "no column 'gain'" in refused.err
    assert not Path("never").exists()
    assert "Did you mean 'sigma'" in shell(f"simulate {design} sigm=1").err


def test_sizes_alone_are_a_design(shell):
    result = shell("simulate beta_binomial n=10000 pi=0.25 --engine stanli -o fake.csv")
    assert result.code == 0, result.err
    assert abs(pd.read_csv("fake.csv").Y.item() - 2500) < 4 * np.sqrt(10000 * 0.25 * 0.75)
