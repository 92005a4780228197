from dataclasses import dataclass

import pytest

from stanflow.cli import main

COIN = """data {
  int<lower=0, upper=10> Y;
}
parameters {
  real<lower=0, upper=1> pi;
}
model {
  #include prior.stan
  Y ~ binomial(10, pi);
}
"""


@dataclass
class Result:
    code: int
    out: str
    err: str


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    """Run a command line in a scratch folder that holds `coin.stan` and its `prior.stan`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "coin.stan").write_text(COIN)
    (tmp_path / "prior.stan").write_text("pi ~ beta(2, 2);\n")

    def run(line, *more):
        with pytest.raises(SystemExit) as ending:
            main([*line.split(), *map(str, more)])
        return Result(ending.value.code, *capsys.readouterr())

    return run
