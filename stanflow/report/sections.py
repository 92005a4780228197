"""The report's layout: a first screen that can stand alone, then each topic in full."""

import math

from stanflow import dialect
from stanflow.findings import Finding, Verdict, worst
from stanflow.report import estimates, provenance
from stanflow.report.analysis import (
    COMPUTATION,
    DERIVATION,
    FIT,
    PREDICTION,
    PRIORS,
    SENSITIVITY,
    UNTRUSTED,
    Analysis,
)
from stanflow.report.figures.gallery import EFFECTS, ESTIMATES, Gallery
from stanflow.report.pages.blocks import Block, Cards, Code, Columns, Search, Section, Table
from stanflow.wording import listed, number

DATA = "Data"
_OTHER_PROBLEMS = 3
_MOST_TABLES = 12
_MOST_RANKED = 20
_MOST_LISTED = 200
_DOUBT = "These checks rest on draws that cannot be trusted: mend the computation first."
_ABOUT = {
    PRIORS: "What the model expects before it sees the data. Good priors allow the data, and "
    "rule out the absurd.",
    COMPUTATION: "Whether the draws represent the posterior. This says nothing about whether the "
    "model is right.",
    FIT: "Replicates are data sets simulated from the fitted model. If it fits, the real data "
    "look like one of them.",
    SENSITIVITY: "Whether the estimates would change if the priors counted a little more or less.",
    PREDICTION: "How well the model predicts each observation without having seen it "
    "(leave-one-out, LOO). The score, elpd, means something only beside another model's: higher "
    "is better.",
}


def layout(analysis: Analysis, gallery: Gallery) -> list[Block]:
    problem = analysis.problem

    def topic(title: str, *more: Block, folded: bool = False) -> Section:
        findings = analysis.areas[title]
        doubt = [] if analysis.ok or title in (PRIORS, COMPUTATION) else [_DOUBT]
        blocks = [_ABOUT[title], *doubt, *findings, *gallery.blocks(title), *more]
        card = analysis.verdicts.get(title)
        return Section(title, blocks, folded, card.verdict if card else worst(findings))

    data = Section(DATA, provenance.data(problem))
    sensitivity = [] if analysis.tree is None else [topic(SENSITIVITY, *_out_of_reach(analysis))]
    priors = topic(PRIORS, *_filled(provenance.priors_table(problem)), *sensitivity)
    program = Section(DERIVATION, [*analysis.areas[DERIVATION], *provenance.programs(analysis)])
    origins = Section("How this was made", [provenance.provenance_table(analysis)])
    if analysis.tree is None:
        drawn = gallery.blocks(ESTIMATES)
        parameters = [Section("Parameters under the priors", drawn)] if drawn else []
        return [priors, *parameters, data, program, origins]
    clean = analysis.verdicts[COMPUTATION].verdict == Verdict.PASS
    return [
        Cards(analysis.verdicts),
        Columns(
            [
                _headline_estimates(analysis),
                _worst_problem(analysis, gallery),
                _other_problems(analysis),
            ]
        ),
        data,
        priors,
        topic(COMPUTATION, *_convergence(analysis), folded=clean),
        topic(FIT),
        Section(ESTIMATES, [*_warning(analysis), *_estimates(analysis, gallery)]),
        *_effects(analysis, gallery),
        topic(PREDICTION, *_influential(analysis)),
        program,
        origins,
    ]


def _worst_problem(analysis: Analysis, gallery: Gallery) -> list[Block]:
    finding = next(iter(analysis.problems), None)
    picture = gallery.illustrating(finding)
    figure: list[Block] = [picture] if picture else []
    if finding:
        blocks = [finding, *_blamed_line(analysis, finding), *figure]
        return [Section("The worst problem", blocks)]
    unchecked = [f for f in analysis.verdicts.values() if f.verdict == Verdict.NOT_CHECKED]
    if unchecked:
        mendable = [finding for finding in unchecked if finding.advice][:2]
        return [Section("No problem found, but not all was checked", [*mendable, *figure])]
    return [Section("No problem found", figure)]


def _blamed_line(analysis: Analysis, finding: Finding) -> list[Block]:
    source, origin = analysis.problem.source, (finding.file, finding.line or 0)
    if finding.edits or origin not in source.origins:
        return []
    text = source.text.split("\n")[source.origins.index(origin)].strip()
    return [
        Code(text if finding.file == source.name else f"{text}  // {finding.file}", [origin[1]])
    ]


def _headline_estimates(analysis: Analysis) -> list[Block]:
    if analysis.diagnosis is None:
        return []
    elements = analysis.diagnosis.elements
    rows = estimates.headline(analysis.problem, elements)
    caption = "Each quantity lies between the last two numbers with probability 95%."
    if len(rows) < len(elements):
        caption += f" Shown: {len(rows)} of {len(elements):,}."
        sizes = analysis.diagnosis.variables["elements"]
        cut = [name for name, n in rows["variable"].value_counts().items() if n < sizes[name]]
        caption += f" For `{cut[0]}`, the highest and the lowest." if cut else ""
    table = _filled(estimates.table(rows, caption))
    return [Section("Main estimates", [*_warning(analysis), *table])] if table else []


def _other_problems(analysis: Analysis) -> list[Block]:
    others = [other for other in analysis.further_problems if other is not analysis.problems[0]]
    more = len(others) - _OTHER_PROBLEMS
    rest = [f"And {more} more below."] if more > 0 else []
    return [Section("Other problems", [*others[:_OTHER_PROBLEMS], *rest])] if others else []


def _effects(analysis: Analysis, gallery: Gallery) -> list[Block]:
    if not (main := analysis.effects) or not (main.effects or main.why_none):
        return []
    if main.why_none:
        return [Section(EFFECTS, [f"None are shown: {main.why_none.rstrip('.')}."], folded=True)]
    about = (
        "What the model expects when one column is set to each value in all the rows, with the "
        "other columns as they are. These are comparisons: they are effects of a cause only if the "
        "design of the study makes them so."
    )
    rest = f"{dialect.call('effect')} also gives those of {listed(main.left_out)}."
    sentences = [effect.sentence for effect in main.effects]
    notes = dict.fromkeys(note for effect in main.effects for note in effect.curve.notes)
    blocks = [*_warning(analysis), about, *gallery.blocks(EFFECTS), *sentences, *notes]
    return [Section(EFFECTS, blocks + [rest] * bool(main.left_out))]


def _out_of_reach(analysis: Analysis) -> list[Block]:
    """Why no estimate is drawn against the strength of the priors, if none is."""
    if analysis.sensitivity is None or analysis.sensitivity.scaled["power"].nunique() != 1:
        return []
    return [
        "These draws cannot tell where the estimates would lie under weaker or stronger priors. "
        "To see that, change the priors and fit again."
    ]


def _warning(analysis: Analysis) -> list[Block]:
    return [] if analysis.ok else [Finding("computation", Verdict.FAIL, UNTRUSTED)]


def _filled(table: Table) -> list[Block]:
    return [table] if table.rows else []


def _convergence(analysis: Analysis) -> list[Block]:
    diagnosis = analysis.diagnosis
    if diagnosis is None or diagnosis.variables["r_hat"].isna().all():
        return []
    return [estimates.variables_table(diagnosis.variables)]


def _estimates(analysis: Analysis, gallery: Gallery) -> list[Block]:
    """A search among all, the figures, a table of the short variables, and each long one folded."""
    if analysis.diagnosis is None:
        return gallery.blocks(ESTIMATES)
    elements = analysis.diagnosis.elements
    variables = estimates.by_variable(analysis.problem, elements)
    long = {name: rows for name, rows in variables.items() if len(rows) > estimates.HEADLINE_ROWS}
    places = [k for name, rows in variables.items() if name not in long for k in rows["place"]]
    blocks: list[Block] = []
    if long or len(places) > estimates.MOST_ROWS:
        every = elements.iloc[[k for rows in variables.values() for k in rows["place"].tolist()]]
        blocks.append(Search(f"Find any of {len(every):,} by name:", estimates.table(every)))
    summary = dialect.either(python="`fit.summary()`", shell="`summary.csv`")
    caption = (
        "2.5% and 97.5% bound the equal-tailed 95% interval, and the HDI is the shortest one. "
        "Digits stop at the Monte Carlo error of the mean (MCSE). Every quantity, unrounded, is "
        f"in {summary}."
    )
    shown = elements.iloc[places[: estimates.MOST_ROWS]]
    blocks += [*gallery.blocks(ESTIMATES), *_filled(estimates.table(shown, caption, full=True))]
    for name, rows in list(long.items())[:_MOST_TABLES]:
        title = f"All {len(rows)} elements of {name}"
        if len(rows) > _MOST_LISTED:
            title = f"The highest and lowest ten of the {len(rows):,} elements of {name}"
            rows = estimates.ends(rows, estimates.EXTREMES)
        table = estimates.table(rows, "" if places else caption, full=True)
        blocks.append(Section(title, [table], folded=True))
    return blocks


def _influential(analysis: Analysis) -> list[Block]:
    if analysis.loo is None or analysis.loo.influential.empty:
        return []
    rows = analysis.loo.influential.head(_MOST_RANKED)
    cells = [[row.Index, f"{row.pareto_k:.2f}", _score(row.elpd)] for row in rows.itertuples()]
    return [Table(["influential observation", "Pareto k", "elpd"], cells)]


def _score(elpd: float) -> str:
    return "unknown" if math.isnan(elpd) else number(elpd, 0.1)
