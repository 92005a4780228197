"""The workflow written by hand: prior check, fit, posterior check, summary, LOO and nine figures.

python by_hand.py cmdstanpy|stanli PROGRAM.stan TABLE.csv OUT
"""

import sys
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import pandas as pd

engine, program, table, out = sys.argv[1:]
rows = pd.read_csv(table)
data = {"n": len(rows), "Y": rows["rides"].to_numpy(float), "X": rows["temp_feel"].to_numpy()}
PARAMETERS = ["beta0", "beta1", "sigma"]

if engine == "cmdstanpy":
    import cmdstanpy

    cmdstanpy.disable_logging()
    model = cmdstanpy.CmdStanModel(stan_file=program)

    def sample(prior_only, chains):
        given = data | {"prior_only": prior_only}
        run = model.sample(given, chains=chains, seed=1, show_progress=False)
        values = run.stan_variables()
        stats = {k: v.T for k, v in run.method_variables().items()}
        return values, {"diverging": stats["divergent__"] > 0, "energy": stats["energy__"]}

else:
    import stanli

    def sample(prior_only, chains):
        model = stanli.Model(stan_file=program, data=data | {"prior_only": prior_only})
        run = model.sample(chains=chains, seed=1, refresh=0)
        stats = {name: run[name].reshape(chains, -1) for name in ("divergent__", "energy__")}
        return run, {"diverging": stats["divergent__"] > 0, "energy": stats["energy__"]}


def by_chain(values, chains):
    return values.reshape(chains, -1, *values.shape[1:])


prior, _ = sample(1, 1)
posterior, stats = sample(0, 4)
tree = az.from_dict(
    {
        "prior": {name: by_chain(prior[name], 1) for name in PARAMETERS},
        "prior_predictive": {"Y": by_chain(prior["Y_rep"], 1)},
        "posterior": {name: by_chain(posterior[name], 4) for name in PARAMETERS},
        "posterior_predictive": {"Y": by_chain(posterior["Y_rep"], 4)},
        "log_likelihood": {"Y": by_chain(posterior["log_lik"], 4)},
        "sample_stats": stats,
        "observed_data": {"Y": data["Y"]},
    }
)
folder = Path(out)
folder.mkdir(exist_ok=True)
az.summary(tree, round_to="none").to_csv(folder / "summary.csv")
loo = az.loo(tree, pointwise=True)
(folder / "loo.txt").write_text(str(loo))
figures = {
    "prior": lambda: az.plot_ppc_dist(tree, group="prior_predictive"),
    "replicates": lambda: az.plot_ppc_dist(tree),
    "statistic": lambda: az.plot_ppc_tstat(tree, t_stat="std"),
    "trace": lambda: az.plot_trace(tree),
    "rank": lambda: az.plot_rank(tree),
    "density": lambda: az.plot_dist(tree),
    "pairs": lambda: az.plot_pair(tree),
    "energy": lambda: az.plot_energy(tree),
    "pareto": lambda: az.plot_khat(loo),
}
for name, draw in figures.items():
    draw().savefig(folder / f"{name}.png", dpi=100)
    plt.close("all")
