"""Hierarchies get other coordinates, which mend their funnels and leave their posteriors alone."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
from arviz_stats.base import array_stats
from inference import hierarchies
from scipy import stats

import stanflow as sf
from stanflow.cli import main
from stanflow.engines import Explorer, Sampler
from stanflow.inference.nuts import coordinates, pilot, sample
from stanflow.workflow.second_core import InlineExecutor


def conditional(problem):
    return coordinates.conditional(problem, pilot.typical_values(problem, Sampler()))


TAU = np.arange(0.025, 400, 0.05)


def joint_density(y, s):
    """That of tau and the eight schools' data on a grid, with mu and theta integrated out."""
    precision = 1 / (s**2 + TAU[:, None] ** 2)
    total = 1 / 25 + precision.sum(axis=1)
    squares = precision @ y**2 - (precision @ y) ** 2 / total
    scale = np.prod(precision / (2 * np.pi), axis=1) / (25 * total)
    return np.sqrt(scale) * np.exp(-squares / 2) * stats.halfcauchy.pdf(TAU, 0, 5)


def log_evidence(y, s):
    return np.log(0.05 * joint_density(y, s).sum())


def assert_mean_is(draws, truth):
    error = array_stats.mcse(draws.astype(float), chain_axis=0, draw_axis=1)
    assert draws.mean() == pytest.approx(truth, abs=4 * error)


@pytest.mark.parametrize("engine", ["cmdstan", "stanli"])
def test_centred_eight_schools_pass_and_reach_the_neck_of_the_funnel(engine):
    fit = hierarchies.model("eight_schools", engine).fit(progress=False)
    assert fit.diagnose().ok
    assert fit.info["reparameterized"] == ["theta"]
    assert "`theta`" in fit.diagnose().headline.message
    assert list(fit.posterior) == ["mu", "tau", "theta"]
    assert fit.problem.withheld is None, "lp__ must be that of the user's program"
    density = joint_density(fit.problem.data["y"], fit.problem.data["s"])
    probability = density / density.sum()
    tau = fit.posterior["tau"].values
    assert_mean_is(tau, TAU @ probability)
    assert_mean_is(tau < 0.25, probability[TAU < 0.25].sum())


def test_a_pilot_that_only_seemed_split_does_not_cost_the_coordinates(monkeypatch):
    monkeypatch.setattr(pilot, "typical_values", lambda *_: None)
    code = """
    data { vector[20] y; }
    parameters { real mu; real<lower=0> tau; vector[20] a; }
    model { mu ~ normal(0, 9); tau ~ normal(0, 9); a ~ normal(mu, tau); y ~ normal(a, 0.1); }"""
    model = sf.Model.from_code(code, {"y": np.arange(20.0)}, engine="stanli")
    assert list(model.fit(draws=100, progress=False).info["reparameterized"]) == ["a"]


def test_as_written_they_diverge_and_no_shorter_step_hides_that():
    fit = hierarchies.model("eight_schools").fit(reparameterize=False, progress=False)
    assert fit.diagnose().headline.check == "divergences"
    assert not {"reparameterized", "mended"} & fit.info.keys()


@pytest.mark.parametrize("name", [*hierarchies.DATA, "non_centred/bernoulli_groups"])
def test_each_form_of_hierarchy_has_coordinates_with_the_same_density(name):
    problem = hierarchies.model(name).problem
    moved = conditional(problem)
    sampled = moved.problem.evaluator()
    points = np.random.default_rng(1).normal(size=(3, sampled.size))
    values = sampled.constrain(points, transformed=True)
    users = {declared.name: values[declared.name] for declared in problem.program.parameters}
    np.testing.assert_allclose(moved.points(users), points, atol=1e-8)
    assert (problem.first_sampled() == problem.source.text) == name.startswith("non_centred")


@pytest.mark.parametrize("declared", ["vector[J]", "row_vector[J]", "array[J] real"])
@pytest.mark.parametrize("prior", ["3, tau", "to_array_1d(mu * s), tau * s'"])
def test_a_whole_vector_of_any_type_gets_its_coordinates_without_a_loop(declared, prior):
    code = hierarchies.model("eight_schools").code.replace("vector[J] theta", f"{declared} theta")
    code = code.replace("normal(mu, tau)", f"normal({prior})")
    problem = sf.Model.from_code(code, hierarchies.DATA["eight_schools"], engine="stanli").problem
    assert "for (" not in conditional(problem).problem.source.text


def test_the_precision_and_the_score_of_a_normal_likelihood_are_exact():
    problem = hierarchies.model("eight_schools").problem
    data, y, s = conditional(problem).problem.data, problem.data["y"], problem.data["s"]
    np.testing.assert_allclose(data["theta_precision"], s**-2.0, rtol=1e-4)
    np.testing.assert_allclose(data["theta_score"], y / s**2, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("declared", ["vector[2] b", "row_vector[2] b", "array[2] real b"])
def test_the_score_follows_the_coefficients_beside_an_effect_exactly(declared):
    """Under a normal likelihood, the score of a group is the sum of its y - mu - X * b."""
    code = f"""
    data {{
      int N;
      array[N] int g;
      matrix[N, 2] X;
      vector[N] y;
    }}
    parameters {{
      real<offset=1, multiplier=2> mu;
      {declared};
      real<lower=0> tau;
      vector[4] a;
    }}
    model {{
      tau ~ exponential(1);
      a ~ normal(0, tau);
      y ~ normal(mu + X * to_vector(b) + a[g], 1);
    }}"""
    rng, g = np.random.default_rng(1), np.repeat(np.arange(4), [9, 3, 5, 7])
    x, y, member = rng.normal(size=(24, 2)), rng.normal(size=24), np.eye(4)[g].T
    problem = sf.Model.from_code(code, {"g": g + 1, "X": x, "y": y}, engine="stanli").problem
    data = conditional(problem).problem.data
    for name, exact in {"by_mu": -member.sum(1), "by_b": -member @ x, "score": member @ y}.items():
        np.testing.assert_allclose(data[f"a_{name}"], exact, atol=1e-4)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("+= sum(log(conditional_sd))", "+= 2 * sum(log(conditional_sd))"),
        ("target += log_jacobian", "target += 0"),
        ("cauchy(0, 5)", "cauchy(0, 4)"),
    ],
)
def test_a_program_with_another_density_is_never_sampled(right, wrong):
    problem = hierarchies.model("eight_schools").problem
    form = problem.reparameterization
    assert right in form.sampled
    form.sampled = form.sampled.replace(right, wrong)
    assert conditional(problem) is None


@pytest.mark.parametrize(
    "prior",
    [
        "theta ~ normal(mu, tau); theta[1] ~ normal(0, tau);",
        "theta[2:J] ~ normal(mu, tau);",
        "theta ~ normal(mean(theta), tau);",
    ],
)
def test_an_effect_whose_elements_lack_one_prior_each_stays_as_written(prior):
    code = hierarchies.model("eight_schools").code.replace("theta ~ normal(mu, tau);", prior)
    model = sf.Model.from_code(code, hierarchies.DATA["eight_schools"], engine="stanli")
    assert "reparameterized" not in model.fit(draws=100, progress=False).info


def test_initial_values_keep_the_coordinates_that_they_are_given_in():
    fit = hierarchies.model("eight_schools").fit(inits={"theta": np.zeros(8)}, draws=100)
    assert "reparameterized" not in fit.info


def test_explain_writes_the_program_that_is_sampled(tmp_path):
    path = Path(hierarchies.__file__).with_name("eight_schools.stan")
    (data := tmp_path / "data.json").write_text(json.dumps(hierarchies.DATA["eight_schools"]))
    with pytest.raises(SystemExit, match="0"):
        main(["explain", str(path), str(data), "--emit", str(tmp_path / "out")])
    sampled = conditional(hierarchies.model("eight_schools").problem).problem.source.text
    assert (tmp_path / "out" / "sampled.stan").read_text().strip() == sampled.strip()


def assert_same(ours, reference, name, *, lower_tail):
    """Means, sds and perhaps 5% points agree, to 4.5 errors: all programs make 800 comparisons."""
    statistics = {"mean": np.mean, "sd": np.std}
    if lower_tail:
        statistics["quantile"] = partial(np.quantile, q=0.05)
    for method, statistic in statistics.items():
        options = {"method": method, "prob": 0.05 if method == "quantile" else None}
        sides = [np.moveaxis(x.reshape(*x.shape[:2], -1), -1, 0) for x in (ours, reference)]
        gaps = np.subtract(*(statistic(side, axis=(1, 2)) for side in sides))
        errors = np.hypot(*(array_stats.mcse(side, **options) for side in sides))
        assert np.all(np.abs(gaps) <= 4.5 * errors), f"the {method} of {name}: {gaps / errors}"


@cache
def passing_posteriors(name):
    model = hierarchies.model(name)
    fits = (model.fit(seed=seed, progress=False) for seed in range(1, 11))
    return [fit.posterior for fit in fits if fit.diagnose().ok]


@pytest.mark.validate
@pytest.mark.parametrize("name", hierarchies.DATA)
def test_fits_that_pass_match_a_long_run_of_the_non_centred_twin(name):
    """The fits of ten seeds are pooled, which shows a bias that one fit would hide."""
    passed, twin = passing_posteriors(name), hierarchies.model(f"non_centred/{name}").problem
    careful = {"warmup": 1000, "draws": 5000, "adapt_delta": 0.99, "reparameterize": False}
    reference = sample.fit(twin, seed=1, progress=False, **careful)
    diverged = int(reference["sample_stats"]["diverging"].sum())
    print(f"{name}: {len(passed)} of 10 pass; {diverged} divergences in the reference")
    for declared in hierarchies.model(name).problem.program.parameters:
        ours = np.concatenate([each[declared.name].values for each in passed])
        theirs = reference["posterior"][declared.name].values
        if "corr" in declared.type.name:  # the other elements are constant, or follow from this
            ours, theirs = ours[..., 1, 0], theirs[..., 1, 0]
        assert_same(ours, theirs, declared.name, lower_tail=bool(declared.type.lower))


@pytest.mark.validate
def test_default_fits_of_hierarchies_pass():
    passes = [len(passing_posteriors(name)) for name in hierarchies.DATA]
    print(f"{sum(passes)} of {10 * len(passes)} fits pass")
    assert len(passes) >= 15
    assert np.mean(passes) >= 0.95 * 10


@pytest.mark.validate
@pytest.mark.parametrize("name", ["eight_schools", "student_t_effects", "nested_groups"])
def test_reparameterized_fits_are_calibrated(name):
    result = hierarchies.model(name).calibrate(simulations=100, executor=InlineExecutor())
    print(result)
    assert result.ok


def test_calibration_refits_in_conditional_coordinates(monkeypatch):
    effects = []

    def recorded(problem, typical):
        effects.append((found := coordinates.conditional(problem, typical)).effects)
        return found

    monkeypatch.setattr(sample, "conditional", recorded)
    hierarchies.model("eight_schools").calibrate(simulations=4, executor=InlineExecutor())
    assert len(effects) >= 4
    assert set(effects) == {("theta",)}


@pytest.mark.slow
def test_the_evidence_and_refits_of_a_reparameterized_fit_are_those_of_the_users_program():
    y, s = (np.array(hierarchies.DATA["eight_schools"][name], float) for name in "ys")
    fit = hierarchies.model("eight_schools").fit(progress=False)
    evidence = fit.evidence()
    assert evidence.draws == 4000, "in conditional coordinates the fit's own draws are enough"
    assert evidence.log_value == pytest.approx(log_evidence(y, s), abs=4 * evidence.mcse)
    exact = [log_evidence(y, s) - log_evidence(np.delete(y, j), np.delete(s, j)) for j in range(8)]
    with ThreadPoolExecutor(1) as executor:
        np.testing.assert_allclose(fit.kfold(8, executor=executor).elpd_i, exact, atol=0.05)


def test_an_effect_may_be_sized_in_transformed_data():
    code = hierarchies.model("eight_schools").code.replace("vector[J] theta", "vector[K] theta")
    code = code.replace("parameters {", "transformed data { int K = size(y); }\nparameters {")
    problem = sf.Model.from_code(code, hierarchies.DATA["eight_schools"], engine="stanli").problem
    assert conditional(problem).effects == ("theta",)


@pytest.mark.slow
def test_mirrored_modes_of_a_factor_model_are_not_merged_by_the_coordinates():
    code = """
    data {
      int N;
      matrix[N, 3] Y;
    }
    parameters {
      vector[3] loading;
      real<lower=0> tau;
      vector[N] score;
    }
    model {
      loading ~ normal(0, 1);
      tau ~ lognormal(0, 0.2);
      score ~ normal(0, tau);
      for (k in 1:3) {
        Y[:, k] ~ normal(loading[k] * score, 0.5);
      }
    }"""
    rng = np.random.default_rng(0)
    data = {"Y": rng.normal(np.outer(rng.normal(size=30), [0.9, 0.7, -0.6]), 0.5)}
    problem = sf.Model.from_code(code, data, engine="stanli").problem
    for seed in range(1, 21):
        assert pilot.typical_values(problem, Sampler(seed=seed)) is None


def test_chains_that_are_caught_in_the_neck_are_no_sign_of_several_modes():
    code = """
    data {
      int N;
      array[N] int g;
      vector[N] y;
    }
    parameters {
      real<lower=0> tau;
      real<lower=0> s;
      vector[30] a;
    }
    model {
      [tau, s] ~ exponential(0.001);
      a ~ normal(0, tau);
      y ~ normal(a[g], s);
    }"""
    rng, g = np.random.default_rng(1), np.repeat(np.arange(30), 10)
    data = {"g": g + 1, "y": rng.normal(rng.normal(0, 2000, 30)[g], 1000)}
    problem = sf.Model.from_code(code, data, engine="stanli").problem
    for seed in range(1, 5):
        assert pilot.typical_values(problem, Sampler(seed=seed)) is not None


@pytest.mark.slow
def test_a_pilot_chain_that_is_thrown_to_where_effects_round_away_is_run_again(monkeypatch):
    """There each effect equals its mean, which with many groups is a higher density than any."""
    problem = sf.Model(
        Path(hierarchies.__file__).with_name("eight_schools.stan"),
        {"y": np.random.default_rng(0).normal(10, 1, 100), "s": np.ones(100)},
    ).problem
    found, advance, calls = conditional(problem), Explorer.advance, []

    def thrown_once(explorer, sampler, points):
        calls.append(stretch := advance(explorer, sampler, points))
        if len(calls) == 2:
            stretch.points[0, -1, found.density.positions["tau"]] = -40
        return stretch

    monkeypatch.setattr(Explorer, "advance", thrown_once)
    tuned = pilot.tune(found, Sampler(), metric=None)
    assert not tuned.several_modes
    assert min(start["tau"] for start in tuned.sampler.inits) > 1e-6


def test_pilot_chains_that_are_lost_on_the_way_are_no_sign_of_several_modes():
    """Wide bounds put Stan's starting points at log densities of -1e15 and below."""
    code = """
    data { int N; array[N] int y; matrix[N, 3] X; }
    parameters {
      real<lower=-20, upper=20> a; vector<lower=-10, upper=10>[3] b;
      vector[N] e; real<lower=0, upper=5> tau;
    }
    model { e ~ normal(0, tau); y ~ poisson_log(a + X * b + e); }"""
    powers = np.linspace(-1.7, 1.7, 40)[:, None] ** [1, 2, 3]
    counts = np.random.default_rng(0).poisson(np.exp(4 + powers @ [1, 0.1, -0.2]))
    problem = sf.Model.from_code(code, {"y": counts, "X": powers}).problem
    for seed in range(6):
        assert pilot.typical_values(problem, Sampler(seed=seed))["a"] == pytest.approx(4, abs=0.3)
