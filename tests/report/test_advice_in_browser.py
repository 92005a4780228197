"""Advice as a reader meets it on the page, and follows it word for word."""

import re

import browsing
import numpy as np
import pandas as pd
import pytest
from advice.following import fitted, program
from playwright.sync_api import expect
from predictive.programs import BIKES, CENTRED_SCHOOLS
from scipy import stats
from scipy.special import expit

import stanflow as sf
from stanflow import dialect, library

X = np.linspace(1, 5, 200)
PRIORS = "a ~ normal(0, 5); b ~ normal(0, 5);"
COUNTS = "int N; vector[N] x; array[N] int y;"
POISSON = program(COUNTS, "real a; real b;", f"{PRIORS} y ~ poisson_log(a + b * x);")


def worst_problem(page):
    return page.locator(".columns section", has_text="The worst problem")


def followed(page, code):
    """The program after the worst problem's steps in turn, each pasting what its button copies."""
    lines = code.split("\n")
    for step in worst_problem(page).locator(".edit").all():
        action, number = re.search(r"(?:then )?(.*) line (\d+)", step.inner_text().lower()).groups()
        k, pasted = int(number), []
        for button in step.get_by_role("button").all():
            button.click()
            pasted = browsing.copied(page).split("\n")
        place = {"add after": slice(k, k), "add before": slice(k - 1, k - 1)}
        lines[place.get(action, slice(k - 1, k))] = pasted
    return "\n".join(lines)


@pytest.fixture(scope="module")
def schools(visit):
    """The page that the shell makes for a funnel, and its data."""
    table = pd.read_csv(library.data_path("eight_schools.csv"))
    with dialect.shell():
        return visit(fitted(CENTRED_SCHOOLS, table, reparameterize=False).report().html), table


@pytest.mark.slow
def test_a_funnel_is_marked_and_mended_at_its_declaration(schools):
    page, table = schools
    assert page.locator("mark").all_inner_texts() == ["  vector[J] theta;"]
    assert page.locator("#computation .edit").count() == 1
    assert browsing.lost_in_print(page, "del, ins, .edit .caption") == []
    mended = followed(page, CENTRED_SCHOOLS)
    assert "theta ~ normal(mu, tau);" in mended
    assert fitted(mended, table, reparameterize=False).diagnose().ok


def test_nothing_is_green_that_rests_on_untrusted_draws(schools):
    page, _ = schools
    assert page.locator(".card .badge").all_inner_texts() == ["failure", "note", "note", "note"]
    headings = ("#computation", "#priors", "#fit-to-the-data", "#prediction")
    badges = [page.locator(f"{heading} h2 .badge").inner_text() for heading in headings]
    assert badges == page.locator(".card .badge").all_inner_texts()
    assert page.locator("#fit-to-the-data .pass, #prediction .pass").count() == 0


@pytest.mark.slow
def test_a_page_from_the_shell_speaks_of_commands_and_of_copying_a_library_program(visit):
    with dialect.shell():
        page = visit(sf.Model("bike_regression", engine="stanli").fit(draws=500).report().html)
    expect(worst_problem(page)).to_contain_text("stanflow models bike_regression -o .")
    words = " ".join(page.locator("p").all_text_contents())
    assert not re.search(r"\b(fit|sf)\.\w|\w=(True|False|None)", words)


@pytest.mark.slow
def test_steps_that_add_lines_can_be_followed_in_their_order(visit):
    rng = np.random.default_rng(1)
    data = {"x": X, "y": rng.poisson(np.exp(1.5 + 0.2 * X) * rng.gamma(2, 1 / 2, len(X)))}
    page = visit(fitted(POISSON, data, draws=400).report().html)
    assert worst_problem(page).locator(".edit").count() == 3
    marked = page.locator("mark").all_inner_texts()
    assert "  y ~ poisson_log(a + b * x);" in marked and "  real b;" not in marked
    mended = followed(page, POISSON)
    assert "poisson" not in mended
    row = fitted(mended, data, draws=400).summary().loc["phi"]
    assert row["mean"] == pytest.approx(2, abs=4 * row["sd"])


@pytest.mark.slow
def test_a_truncation_keeps_the_log_link_and_has_its_limit(visit):
    y = np.random.default_rng(1).poisson(np.exp(1 + 0.1 * X))
    page = visit(fitted(POISSON, {"x": X[y >= 3], "y": y[y >= 3]}, draws=400).report().html)
    assert "y ~ poisson(exp(a + b * x)) T[3, ];" in followed(page, POISSON)


@pytest.mark.slow
def test_left_skew_with_negative_values_is_not_sent_to_a_positive_family(visit):
    model = f"{PRIORS} s ~ exponential(1); y ~ normal(a + b * x, s);"
    code = program("int N; vector[N] x; vector[N] y;", "real a; real b; real<lower=0> s;", model)
    y = stats.skewnorm(-8, X / 10).rvs(random_state=np.random.default_rng(1))
    page = visit(fitted(code, {"x": X, "y": y}, draws=400).report().html)
    assert "y ~ skew_normal(" in followed(page, code)
    assert "lognormal" not in " ".join(page.locator(".advice").all_text_contents())


@pytest.mark.slow
def test_a_wrong_curve_in_putts_is_not_blamed_on_the_tails(visit):
    model = f"{PRIORS} y ~ binomial_logit(n, a + b * x);"
    code = program(f"{COUNTS} array[N] int n;", "real a; real b;", model)
    feet, tries = np.arange(2, 21), np.geomspace(1400, 150, 19).astype(int)
    holed = np.random.default_rng(1).binomial(tries, expit(4 - 2 * np.log(feet)))
    page = visit(fitted(code, {"x": feet, "n": tries, "y": holed}).report().html)
    expect(worst_problem(page)).to_contain_text("misses a pattern along x")
    assert "b_log * log(x" in followed(page, code)
    assert "tails" not in " ".join(page.locator(".advice").all_text_contents())


@pytest.mark.parametrize("seed", [1, 2])
def test_the_bikes_open_with_one_problem_at_any_seed(visit, seed):
    table = pd.read_csv(library.data_path("bikes.csv"))
    fit = fitted(BIKES, {"Y": table["rides"], "X": table["temp_feel"]}, draws=500, seed=seed)
    expect(worst_problem(visit(fit.report().html))).to_contain_text("rows are not independent")
