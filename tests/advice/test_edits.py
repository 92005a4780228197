"""Where edits go, how they are shown, and how findings are ranked and worded."""

import re

import numpy as np
import pandas as pd
import pytest
from advice.following import applied, fitted, program
from predictive.programs import BIKES, CENTRED_SCHOOLS, simulated

import stanflow as sf
from stanflow import dialect, library
from stanflow.advice import offers
from stanflow.findings import Edit, diff
from stanflow.quantities.certificates import verification
from stanflow.report.pages.blocks import Section

SCHOOLS = pd.read_csv(library.data_path("eight_schools.csv"))


def test_a_funnel_is_mended_at_the_declaration_alone():
    diagnosis = fitted(CENTRED_SCHOOLS, SCHOOLS, reparameterize=False).diagnose()
    (finding,) = (finding for finding in diagnosis.findings if finding.edits)
    assert finding == diagnosis.headline
    assert [(edit.line, edit.new) for edit in finding.edits] == [
        (9, "  vector<offset=mu, multiplier=tau>[J] theta;")
    ]
    mended = applied(CENTRED_SCHOOLS, finding.edits)
    assert fitted(mended, SCHOOLS, reparameterize=False).diagnose().ok


def test_a_declaration_moves_after_its_scale_in_the_file_that_holds_it(tmp_path):
    declared = "vector[J] theta; // effects\nreal mu;\nreal<lower=0> tau;\n"
    (part := tmp_path / "parameters.stan").write_text(declared)
    code = re.sub(r"  real mu;.*theta;", "#include parameters.stan", CENTRED_SCHOOLS, flags=re.S)
    (main := tmp_path / "schools.stan").write_text(code)

    def diagnosis():
        model = sf.Model(main, SCHOOLS, engine="stanli")
        return model.fit(progress=False, reparameterize=False).diagnose()

    edits = diagnosis().headline.edits
    assert {edit.file for edit in edits} == {str(part)}
    part.write_text(applied(declared, edits))
    assert part.read_text().endswith(
        "tau;\nvector<offset=mu, multiplier=tau>[J] theta; // effects\n"
    )
    assert diagnosis().ok


def test_an_edit_that_stanc_rejects_is_not_offered():
    code = program(
        "int J; vector[J] y; vector[J] sigma;",
        "real mu; real<lower=0> tau; vector[J] theta;",
        "real s = 2 * tau; mu ~ normal(0, 5); tau ~ cauchy(0, 2); theta ~ normal(mu, s); "
        "y ~ normal(theta, sigma);",
    )
    finding = fitted(code, SCHOOLS, reparameterize=False).diagnose().headline
    assert "Sample a standardised `theta_raw`" in finding.advice and not finding.edits


def test_edits_are_printed_beside_the_old_lines():
    edits = [
        Edit("m.stan", 3, "a;", "a;\nb;"),
        Edit("m.stan", 12, "c;", "d;"),
        Edit("n", 1, "e;", ""),
    ]
    assert diff(edits) == [
        *("In m.stan:", "   3 | a;", "     + b;", "  12 - c;", "     + d;"),
        *("In n:", "   1 - e;"),
    ]


def test_a_run_with_no_finding_writes_no_edit(monkeypatch):
    revised = []
    monkeypatch.setattr(offers, "Revision", revised.append)
    report = fitted(*simulated("grouped", 0)).report()
    assert report.analysis.problems == revised == []


@pytest.mark.parametrize("seed", range(4))
def test_the_worst_problem_of_the_bikes_does_not_turn_on_the_seed(seed):
    table = pd.read_csv(library.data_path("bikes.csv"))
    fit = fitted(BIKES, {"Y": table["rides"], "X": table["temp_feel"]}, seed=seed)
    report = fit.report()
    assert report.analysis.problems[0].numbers["statistic"] == "neighbours"
    assert report.verdicts["fit"] == report.analysis.problems[0]


@pytest.fixture(scope="module")
def untrusted():
    with dialect.shell():
        report = fitted(*simulated("normal", 0), draws=40).report()
        assert report.html and not report.ok
    return report


def test_nothing_passes_on_untrusted_draws(untrusted):
    from_draws = ("posterior predictive", "loo", "loo_pit", "sensitivity")
    verdicts = {f.verdict for f in untrusted.findings if f.check in from_draws}
    assert "note" in verdicts and "pass" not in verdicts


@pytest.mark.slow
def test_cards_agree_with_their_sections(untrusted):
    for report in (untrusted, fitted(CENTRED_SCHOOLS, SCHOOLS).report()):
        sections = {b.title: b.verdict for b in report._blocks if isinstance(b, Section)}
        cards = {title: card.verdict for title, card in report.analysis.verdicts.items()}
        assert cards.items() <= sections.items()


def test_a_page_made_in_the_shell_names_options(untrusted):
    words = " ".join(f"{f.message} {f.advice}" for f in untrusted.findings)
    assert "`--draws`" in words
    assert not re.search(r"`(fit|sf)\.|\w=(True|False|None)", words + untrusted.text)


def test_an_offered_truncation_of_counts_still_verifies_where_stans_tail_loses_digits():
    code = program("array[2] int y;", "real a;", "y ~ neg_binomial_2(exp(a), 0.25) T[3, ];")
    problem = sf.Model.from_code(code, {"y": [3, 9]}, engine="stanli").problem
    draws = {"a": np.array([2.0, -3.0, -12.0])}
    assert verification.mismatch(problem, verification.original(problem), draws) is None
