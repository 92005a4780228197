"""Running the examples in parallel, and collecting their outcomes and pages."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from stanflow import engines
from stanflow.course import pages, syllabus
from stanflow.course.execution import execute
from stanflow.course.outcome import Outcome, cells_of, counted, headline
from stanflow.course.tolerance import Row
from stanflow.engines.toolchain.installation import NoCompilerError
from stanflow.errors import EngineError
from stanflow.executors import run_all
from stanflow.problem import DEFAULT_SEED
from stanflow.samplers.settings import check_value


@dataclass(frozen=True, repr=False)
class Course:
    """Each example's outcome, and the text of every page, script, program and table by name."""

    outcomes: dict[str, Outcome]
    files: dict[str, str]

    @property
    def ok(self) -> bool:
        return all(outcome.ok for outcome in counted(self.outcomes.values()))

    @property
    def engine_failed(self) -> bool:
        """Whether the toolchain or the sampler kept an example from running."""
        return any(outcome.engine_failed for outcome in counted(self.outcomes.values()))

    def __repr__(self) -> str:
        width, lines = max(map(len, self.outcomes)), []
        for name, outcome in self.outcomes.items():
            lines.append(f"{name:{width}}  {outcome.finding.verdict:7}  {outcome.finding.message}")
            for miss in outcome.misses:
                if isinstance(miss, Row):
                    quantity, reference, ours, tolerance, *_, source = cells_of(miss)
                    how = "and nonsense too would be" if miss.within else "not"
                    lines.append(
                        f"    {quantity} is {ours}, {how} {reference} ± {tolerance} ({source})"
                    )
                else:
                    lines.append(f"    not so: {miss.statement}")
        return "\n".join([*lines, "", headline(list(self.outcomes.values())).message])


def run_course(names: Sequence[str] | None, *, seed: int | None, engine: str) -> Course:
    chosen = syllabus.select(names)
    seed = DEFAULT_SEED if seed is None else check_value("seed", seed)
    engine = engines.usable(engine)
    handouts = {name: syllabus.handout(name, SEED=seed, ENGINE=engine) for name in chosen}
    # The later examples are the slow ones: started first, they leave no core idle at the end.
    tasks = list(handouts.items())[::-1]
    results = run_all(partial(_perform, chosen), tasks, description="Examples")[::-1]
    outcomes = {outcome.name: outcome for outcome, _ in results}
    files = {syllabus.INDEX: pages.index(outcomes, seed=seed, engine=engine)}
    for outcome, page in results:
        files |= {f"{outcome.name}.html": page, **handouts[outcome.name]}
    return Course(outcomes, files)


def _perform(chosen: list[str], task: tuple[str, dict[str, str]]) -> tuple[Outcome, str]:
    name, files = task
    ran = execute(name, files)
    error = "" if ran.error is None else f"{type(ran.error).__name__}: {ran.error}"
    needs_cmdstan = isinstance(ran.error, NoCompilerError)
    error = str(ran.error) if needs_cmdstan else error
    outcome = Outcome(name, ran.checks, error, isinstance(ran.error, EngineError), needs_cmdstan)
    return outcome, pages.example(outcome, ran.cells, list(files), chosen)
