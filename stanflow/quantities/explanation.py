"""What was read from a program and its data, and what can be derived."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stanflow.derive.emit.assemble import HEADING
from stanflow.derive.result import Refusal
from stanflow.errors import NotDerivableError, StanflowError
from stanflow.problem import Problem
from stanflow.quantities.certificates.results import IDENTITIES, Result
from stanflow.quantities.kinds import OutcomeLaw, laws
from stanflow.quantities.prior.design import for_simulation

# Each derived program's use, and the identity that a fit must meet before its result is given out.
_USES = {
    "totals": ("log prior and total log-likelihood", IDENTITIES[Result.TOTALS]),
    "pointwise": ("pointwise log-likelihood", IDENTITIES[Result.POINTWISE]),
    "replicates": ("replicates", IDENTITIES[Result.REPLICATES]),
    "expected": ("expected values", IDENTITIES[Result.EXPECTED]),
    "prior_only": ("prior draws", ""),
    "masked": ("k-fold and refits", IDENTITIES[Result.MASKED]),
}


@dataclass(frozen=True)
class Explanation:
    """The result of `Model.explain()`: the data, outcomes, priors and derived programs."""

    problem: Problem

    @property
    def programs(self) -> dict[str, str]:
        """The derived Stan programs by name. `sampled` gives a hierarchy other coordinates."""
        problem = self.problem.with_placeholders
        derived, form = problem.derivation.programs(), problem.reparameterization
        derived |= {"sampled": form.sampled} if form else {}
        return {name: text for name, text in derived.items() if isinstance(text, str)}

    def _statuses(self) -> dict[str, str | Refusal]:
        """Each derived program, or its refusal. A design may allow no prior draws."""
        derived = self.problem.derivation.programs()
        try:
            for_simulation(self.problem)
        except NotDerivableError as error:
            derived["prior_only"] = error.refusal or derived["prior_only"]
        return derived

    def emit(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write the derived programs. Only files that stanflow wrote are overwritten."""
        paths = {Path(folder, f"{name}.stan"): text for name, text in self.programs.items()}
        for path in paths:
            if path.exists() and not path.read_bytes().startswith(HEADING.encode()):
                raise StanflowError(f"{path} was not written by stanflow: choose another folder")
        Path(folder).mkdir(parents=True, exist_ok=True)
        for path, text in paths.items():
            path.write_text(text, encoding="utf-8")
        return list(paths)

    def to_dict(self) -> dict[str, Any]:
        derivation, binding = self.problem.derivation, self.problem.binding
        derived = self._statuses()
        return {
            "program": self.problem.source.name,
            "data": dict(binding.described),
            "notes": list(binding.notes),
            "outcomes": [_outcome_record(law) for law in laws(self.problem).values()],
            "priors": [
                {"parameters": list(p.parameters), "statement": p.text, "line": p.span.line}
                for p in derivation.priors
            ],
            "flat": list(derivation.flat),
            "derived": {name: _status(derived[name], check) for name, (_, check) in _USES.items()},
            "warnings": [_refused(warning) for warning in derivation.warnings],
        }

    def __str__(self) -> str:
        problem, derivation = self.problem, self.problem.derivation
        width = max(map(len, problem.binding.described), default=0)
        sections = {
            "Data": [f"{k:<{width}}  {v}" for k, v in problem.binding.described.items()]
            + list(problem.binding.notes),
            "Outcomes": [_outcome_line(law) for law in laws(problem).values()],
            "Priors": [f"line {p.span.line}: {p.text}" for p in derivation.priors]
            + [f"{name}: no statement, so flat" for name in derivation.flat],
            "Derived": [],
        }
        refused: dict[Refusal, list[str]] = {}
        derived = self._statuses()
        for name, (use, identity) in _USES.items():
            text = derived[name]
            if isinstance(text, Refusal):
                refused.setdefault(text, []).append(use)
            else:
                sections["Derived"].append(f"{use}, if on the fit {identity}" if identity else use)
        sections["Derived"] += [
            f"the law of {o.name}: {o.vouched}" for o in problem.outcomes if o.vouched
        ]
        for refusal, uses in refused.items():
            sections[f"Not derived: {', '.join(uses)}"] = str(problem.error(refusal)).splitlines()
        sections["Warnings"] = [
            line for w in derivation.warnings for line in str(problem.error(w)).splitlines()
        ]
        parts = ("\n  ".join([title, *lines]) for title, lines in sections.items() if lines)
        return "\n\n".join([problem.source.name, *parts])

    __repr__ = __str__


def _status(program: str | Refusal, identity: str) -> dict[str, Any]:
    if isinstance(program, Refusal):
        return _refused(program)
    return {"available": True} | ({"identity": identity} if identity else {})


def _refused(refusal: Refusal) -> dict[str, Any]:
    where = {"file": refusal.span.file, "line": refusal.span.line}
    return {"available": False, **where, "reason": refusal.reason, "remedy": refusal.remedy}


def _outcome_record(law: OutcomeLaw) -> dict[str, Any]:
    return {
        "name": law.outcome.name,
        "line": law.outcome.span.line,
        "families": list(law.outcome.families),
        "kind": str(law.kind),
        "notes": _notes(law),
        "vouched": law.outcome.vouched,
    }


def _outcome_line(law: OutcomeLaw) -> str:
    outcome, families = law.outcome, ", ".join(law.outcome.families) or "a density written by hand"
    variate = outcome.transform or outcome.name
    return "; ".join([f"line {outcome.span.line}: {variate} ~ {families}", *_notes(law)])


def _notes(law: OutcomeLaw) -> list[str]:
    outcome = law.outcome
    notes = {
        "these data reach none of its terms": not law.spans,
        "each row is one observation": outcome.unit_rank > 0,
        f"checked on the scale of {outcome.transform}": outcome.transform is not None,
        "its replicates are one step ahead": "likelihood" in outcome.feeds,
        "it also sets a prior": "prior" in outcome.feeds,
        "it also sets a parameter's bounds or size": "bound" in outcome.feeds,
        "its terms are weighted": outcome.weighted,
        "its replicates are not censored": outcome.censored,
    }
    return [note for note, holds in notes.items() if holds]
