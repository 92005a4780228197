"""Pages with long labels and with very small and large values, as Chromium shows them."""

import io
import re
from functools import cache

import browsing
import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from playwright.sync_api import expect

import stanflow as sf
from stanflow.findings import Edit, Finding, Verdict
from stanflow.report.pages import html
from stanflow.report.pages.blocks import Code, Search, Table
from stanflow.workflow import reporting

PHONE = 390
HOSPITALS = [
    f"St Bartholomew's University Hospital, Malmö site {k}, Department of Cardiothoracic Surgery"
    for k in range(1, 86)
]
WARDS = [
    f"Standard care with a weekly {kind} follow-up by a specialist nurse of the trial's own team"
    for kind in ("clinic", "home", "telephone", "video")
]
OUTCOME = "serum_concentration_at_discharge_mol_per_litre"
FORMULAS = {"straight": "~dose + arm", "bent": "~dose + I((dose / 1e7 - 2)^2) + arm"}


def fitted(program, table, **bind):
    model = sf.Model(program, table, bind={"y": OUTCOME, **bind}, engine="stanli")
    return model.fit(draws=500, progress=False)


@pytest.fixture(scope="module")
def small():
    """The report on 85 groups, whose values are near 1e-5."""
    rng = np.random.default_rng(1)
    y = 1e-5 * rng.normal(np.repeat(rng.normal(5, 1, 85), 6), 0.5)
    table = pd.DataFrame({"hospital": np.repeat(HOSPITALS, 6), OUTCOME: y})
    return fitted("hierarchical_normal", table, group="hospital").report()


@pytest.fixture(scope="module")
def regressions():
    """Two formulas for a curve, whose values are near 1e7."""
    rng = np.random.default_rng(1)
    dose, arm = rng.uniform(1, 3, 120), np.arange(120) % 4
    y = 1e7 * rng.normal(3 + dose + 2 * (dose - 2) ** 2 + 0.3 * arm, 0.3)
    table = pd.DataFrame({"dose": 1e7 * dose, "arm": np.take(WARDS, arm), OUTCOME: y})
    return {name: fitted("normal_regression", table, X=x) for name, x in FORMULAS.items()}


@pytest.fixture(scope="module")
def large(regressions):
    """The report on a straight line through that curve."""
    return regressions["straight"].report()


@pytest.fixture(params=["small", "large"])
def report(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def drawn(visit):
    """A function from a report to the texts of its figures."""
    return cache(lambda report: browsing.figure_texts(visit(report.html)))


def rows_of(table):
    return [row.locator("th, td").all_inner_texts() for row in table.locator("tr").all()]


@pytest.mark.slow
def test_paper_has_every_folded_section_every_cell_and_every_line_of_code(report, visit):
    page = visit(report.html)
    assert page.locator("details:not([open]) table").count() > 0
    assert browsing.lost_in_print(page, "h2, h3, h4, p, pre, figcaption, tbody tr") == []


def test_paper_keeps_the_mark_on_the_blamed_line_and_is_white_in_a_dark_theme(visit):
    program = Code("real a;\nreal b;", [1, 2], frozenset([1]))
    page = visit(html.render("", [program]), color_scheme="dark")
    page.emulate_media(media="print")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    page.evaluate("document.querySelector('main').replaceChildren(document.querySelector('mark'))")
    colour = page.evaluate("getComputedStyle(document.querySelector('mark')).backgroundColor")
    (sheet,) = browsing.printed(page)
    fills = [rgb for rgb, operator in sheet.get_contents().operations if operator == b"rg"]
    assert f"rgb{tuple(round(255 * float(part)) for part in fills[-2])}" == colour
    assert colour != "rgb(255, 255, 255)"


@pytest.mark.slow
def test_a_phone_starts_with_the_verdicts_and_estimates(report, visit):
    page = visit(report.html, PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE
    first_estimate = page.locator("tbody tr").first.locator("td").all()
    for shown in (*page.locator(".card").all(), *first_estimate):
        expect(shown).to_be_in_viewport(ratio=0.99)
    assert page.locator("td").first.inner_text() == report.tables["Main estimates"].iloc[0, 0]


@pytest.mark.slow
def test_a_report_on_the_priors_fits_a_phone_and_paper(regressions, visit, drawn):
    report = reporting.prior_report(regressions["straight"].problem)
    page = visit(report.html, PHONE)
    expect(page.locator(".finding").first).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE
    assert browsing.lost_in_print(page, "p, pre, tbody tr") == []
    assert list(map(browsing.cut_or_colliding, drawn(report).values())) == [[]] * len(
        report.figures
    )


@pytest.mark.slow
def test_a_wide_table_says_that_there_is_more_until_its_end_is_reached(large, visit):
    hint = "box => getComputedStyle(box, '::before').content"
    box = visit(large.html, PHONE).locator("#estimates > .scroll")
    expect(box).to_contain_class("more")
    assert "more columns" in box.evaluate(hint)
    box.evaluate("box => box.scrollTo(box.scrollWidth, 0)")
    expect(box).not_to_contain_class("more")
    assert box.evaluate(hint) == "none"
    assert box.locator("td").first.bounding_box()["x"] > 0


@pytest.mark.slow
def test_every_group_is_listed_and_can_be_found_by_name(small, visit):
    page = visit(small.html)
    page.get_by_text("All 85 elements of theta").click()
    _, *listed = rows_of(page.locator("#estimates details table"))
    assert {row[0] for row in listed} == {f"theta[{name}]" for name in HOSPITALS}
    page.get_by_role("searchbox").fill("MALMO site 47,")
    expect(page.locator("output")).to_have_text("1 found.")
    _, (name, mean, *_) = rows_of(page.locator(".search table"))
    assert name == f"theta[{HOSPITALS[46]}]"
    row = small.summary.loc[name]
    assert float(mean) == pytest.approx(row["mean"], abs=row["mcse_mean"])


def test_a_whole_name_is_found_first_among_thousands_that_hold_it(visit):
    rows = [(f"a[<b>{k}]", f"{k}.5") for k in range(5000, 0, -1)]
    page = visit(html.render("", [Search("Find:", Table(["", "mean"], rows))]))
    page.get_by_role("searchbox").fill("<b>1")
    expect(page.locator("output")).to_have_text("1,111 found; the first 50 are shown.")
    assert page.locator("tbody tr").first.locator("td").all_inner_texts() == ["a[<b>1]", "1.5"]


@pytest.mark.slow
def test_long_labels_stay_distinct_in_figures(small, large, drawn):
    def words(report, description):
        (texts,) = (texts for alt, texts in drawn(report).items() if alt.startswith(description))
        return " ".join(text for text, *_ in texts)

    sites = re.findall(r"(\d+),", words(small, "theta by hospital"))
    means = small.summary["mean"].filter(like="theta").sort_values(ascending=False)
    assert sites == [re.search(r"\d+", name)[0] for name in means.index[np.r_[:10, -10:0]]]
    along = words(large, "Along arm")
    assert all(kind in along for kind in ("clinic", "home", "telephone", "video"))


def test_a_coefficient_in_other_units_is_also_drawn_on_its_own_scale(large):
    (axes,) = large.figures["Estimates: small beta"].axes
    low, high = axes.get_xlim()
    row = large.summary.loc["beta[dose]"]
    assert low < row["eti_lower"] < row["eti_upper"] < high < low + 10 * row["sd"]


def test_a_pattern_that_the_groups_own_effects_would_cause_is_not_drawn(small, large):
    by_prediction = [any("prediction" in name for name in r.figures) for r in (small, large)]
    assert by_prediction == [False, True]


def test_no_text_of_a_figure_is_cut_or_collides(report, drawn):
    faults = {alt: browsing.cut_or_colliding(texts) for alt, texts in drawn(report).items()}
    assert {alt: found for alt, found in faults.items() if found} == {}


@pytest.mark.slow
def test_the_legend_of_an_ordinal_effect_lies_beside_its_curves(drawn):
    rng = np.random.default_rng(1)
    dose = rng.uniform(1, 3, 120)
    ranks = np.digitize(dose + rng.logistic(size=120), [1, 2, 3])
    table = pd.DataFrame({"dose": dose, OUTCOME: pd.Categorical.from_codes(ranks, WARDS, True)})
    figures = drawn(fitted("ordinal_regression", table, X="~dose").report())
    (texts,) = (texts for alt, texts in figures.items() if alt.startswith("Along dose"))
    assert browsing.cut_or_colliding(texts) == []
    legend = [left for text, left, *_ in texts if text.startswith("Standard")]
    assert len(legend) == 4
    assert min(legend) > max(right for text, _, right, *_ in texts if text[0].isdigit())


def test_each_figure_has_its_own_description(report, visit):
    described = visit(report.html).evaluate(
        "[...document.querySelectorAll('main > [id] img')].map((image) => image.alt)"
    )
    assert len(set(described)) == len(described) == len(report.figures)


@pytest.mark.parametrize(
    ("description", "labels"),
    [
        ("Posterior of sigma", {"sigma", "density"}),
        ("Trace of", {"draw"}),
        ("How ", {"half", "as fitted", "double"}),
    ],
)
def test_axes_are_labelled_and_each_tick_reads_as_its_whole_value(
    report, drawn, description, labels
):
    figures = drawn(report)
    alt = next(alt for alt in figures if alt.startswith(description))
    texts = [text for text, *_ in figures[alt]]
    assert labels <= set(texts)
    assert "against" in alt
    if "sigma" in labels:
        plain = (text.replace("M", "e6").replace("−", "-").replace(",", "") for text in texts)
        ticks = [float(text) for text in plain if text[0].isdigit()]
        assert min(ticks) < report.summary.loc["sigma", "mean"] < max(ticks)


def test_a_small_number_is_never_broken_at_its_exponent(visit):
    page = visit(html.render("", ["a " * k + "-5.25e-05" for k in range(10, 60)]), PHONE)
    lines = page.evaluate("""[...document.querySelectorAll("main > p")].map((p) => {
      const range = new Range(), text = p.lastChild.lastChild ?? p.lastChild;
      range.setStart(text, text.length - 9);
      range.setEnd(text, text.length);
      return range.getClientRects().length;
    })""")
    assert lines == [1] * 50


def test_a_long_name_breaks_only_after_an_underscore(visit):
    page = visit(html.render("", [f"`{OUTCOME}`"]), 200)
    tops = page.evaluate("""() => [...document.querySelector("code").childNodes]
      .filter((node) => node.length).map((text) => {
        const range = new Range();
        range.selectNode(text);
        return [...range.getClientRects()].map((box) => box.top);
      })""")
    assert page.locator("code").inner_text() == OUTCOME
    assert [len(each) for each in tops] == [1] * len(OUTCOME.split("_"))
    assert tops[0] < tops[-1]


@pytest.mark.slow
def test_the_dark_theme_reaches_the_figures(large, visit):
    page = visit(large.html, color_scheme="dark")
    paper, figure = (
        imread(io.BytesIO(page.locator(part).first.screenshot()))[..., :3]
        for part in ("header", "img")
    )
    assert np.median(paper) < 0.15
    assert np.median(figure) == pytest.approx(np.median(paper), abs=0.01)
    assert figure.min(axis=-1).max() > 0.7


@pytest.mark.slow
def test_a_copied_table_keeps_its_headings_over_their_columns(large, visit):
    page = visit(large.html)
    table = page.locator("#estimates > .scroll table")
    table.evaluate("table => getSelection().selectAllChildren(table)")
    page.keyboard.press("Control+c")
    pasted = pd.read_csv(io.StringIO(browsing.copied(page)), sep="\t", thousands=",")
    row, exact = pasted.set_index("name").loc["sigma"], large.summary.loc["sigma"]
    assert [row["mean"], row["sd"]] == pytest.approx([exact["mean"], exact["sd"]], abs=1)


@pytest.mark.slow
def test_each_card_agrees_with_the_section_that_it_leads_to(report, visit):
    page = visit(report.html)
    for card in page.locator(".card").all():
        badge = page.locator(f"{card.get_attribute('href')} h2 .badge")
        assert badge.inner_text() == card.locator(".badge").inner_text()


@pytest.mark.parametrize(
    ("new", "action", "removed", "added"),
    [
        (
            "  real<lower=0> a;\n  real b;",
            "Replace",
            ["  real a;"],
            "  real<lower=0> a;\n  real b;",
        ),
        ("  real a;\n  real b;\n  real c;", "Add after", [], "  real b;\n  real c;"),
        ("  real b;\n  real a;", "Add before", [], "  real b;"),
        ("", "Delete", ["  real a;"], ""),
    ],
)
def test_an_edit_says_what_to_do_at_its_line_and_copies_the_new_text_alone(
    visit, new, action, removed, added
):
    edit = Edit("a.stan", 9, "  real a;", new)
    page = visit(html.render("", [Finding("fit", Verdict.WARNING, "Wrong.", edits=(edit,))]))
    expect(page.locator(".edit")).to_contain_text(f"{action} line 9 of a.stan")
    assert page.locator("del").all_inner_texts() == removed
    expect(page.get_by_role("button")).to_have_count(int(bool(added)))
    if added:
        page.get_by_role("button", name="Copy").click()
        assert browsing.copied(page) == added


def test_a_comparison_shows_the_formulas_says_what_fits_and_links_to_reports(
    regressions, large, visit, tmp_path
):
    address = html.write(large.html, tmp_path / "straight.html").as_uri()
    comparison = sf.compare(regressions)
    assert "bent, also passes its checks of fit" in str(comparison)
    page = visit(comparison.linked({"straight": address}).html, PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE
    expect(page.locator("#result")).to_contain_text("bent, also passes its checks of fit")
    ranked = [row[:2] for row in rows_of(page.locator("#result table"))]
    assert ranked == [["model", "fit"], ["bent", "pass"], ["straight", "warning"]]
    expect(page.locator("#whether-each-model-fits")).to_contain_text(
        large.verdicts["fit"].message.replace("`", "")
    )
    given = rows_of(page.locator("#what-differs table").first)
    formulas = {row[1]: f"~{row[2]}" for row in given if row[0] == "X"}
    assert formulas == FORMULAS
    assert browsing.lost_in_print(page, "p, pre, tbody tr") == []
    page.get_by_role("link", name="The report on straight").click()
    expect(page.locator("h1")).to_have_text("normal_regression")
