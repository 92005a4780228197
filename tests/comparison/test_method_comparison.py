"""Methods side by side."""

import numpy as np
import pytest
from inference.method_models import bioassay, coin, model
from scipy import stats

import stanflow as sf

NARROW = {"method": "metropolis", "step_size": 0.005, "draws": 500}


def test_errors_are_measured_from_the_exact_answer(tmp_path):
    exact = sf.conjugate.beta_binomial(9, 10, alpha=2, beta=2)
    result = sf.compare_methods(
        coin(), {"grid": {}, "quadratic": {}, "<b>$a$": NARROW}, exact=exact
    )
    table, draws = result.table, result.trees["quadratic"]["posterior"]["pi"].values
    assert table.loc["quadratic", "mean_error"] == pytest.approx(
        (draws.mean() - 11 / 14) / exact.posterior.std()
    )
    assert table["ok"].tolist() == [True, False, False]
    assert table.loc["<b>$a$", "ess"] == result.estimates.loc[("<b>$a$", "pi"), "ess_bulk"]
    assert "quadratic: The approximation is off" in str(result)
    page = result.report(tmp_path / "methods.html").read_text()
    assert "<b>$a$" not in page
    assert page.count("<img") == len(result.figures) == 6


def test_paths_start_where_the_chains_did():
    start = {"alpha": -2.0, "beta": 30.0}
    chosen = {"gibbs": {"inits": start, "draws": 200}, "nuts": {}, "laplace": {}}
    result = sf.compare_methods(bioassay(), chosen)
    steps = result.figures["path gibbs"].axes[0].lines[0].get_xydata()
    np.testing.assert_allclose(steps[0], [-2, 30])
    assert steps[1, 0] == result.trees["gibbs"]["warmup_posterior"]["alpha"][0, 0]
    assert result.table.loc["laplace", "mean_error"] == pytest.approx(
        (11.64 - 7.75) / 5.77, abs=0.1
    )


def test_a_parameter_may_have_the_name_of_an_axis():
    named = model("parameters { real draw; } model { draw ~ std_normal(); }")
    result = sf.compare_methods(named, {"slice": {"draws": 100}}, exact=stats.norm())
    drawn = result.figures["trace slice"].axes[0].lines[0].get_ydata()
    np.testing.assert_array_equal(drawn, result.trees["slice"]["posterior"]["draw__"][0])


def test_method_that_cannot_run_is_listed_with_its_reason():
    many = model("""parameters {
      vector[8] x;
    }
    model {
      x ~ std_normal();
    }""")
    result = sf.compare_methods(many, ["grid", "laplace"])
    assert "20^8" in result.refused["grid"]
    assert "did not run" in str(result)
    assert result.table["ok"].to_dict() == {"laplace": True, "grid": False}


@pytest.mark.parametrize(
    ("methods", "options", "words"),
    [
        ("grid", {}, "a list of methods"),
        (["grid", "gibs"], {}, "Did you mean 'gibbs'"),
        (["grid"], {"exact": {"pi": 3}}, "SciPy distributions"),
        (["grid"], {"show": ["p"]}, "show names 'p'"),
    ],
)
def test_bad_requests_are_refused(methods, options, words):
    with pytest.raises(sf.StanflowError, match=words):
        sf.compare_methods(coin(), methods, **options)
