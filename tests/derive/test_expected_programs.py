"""The derived programs, as `stanflow explain --emit` writes them, beside those they come from.

After a change that is meant, `python tests/derive/test_expected_programs.py` writes them again.
"""

from pathlib import Path

import pytest

import stanflow as sf

FOLDER = Path(__file__).parent / "expected"
SHOWN = ("totals", "pointwise", "replicates", "expected", "prior_draws")
DATA = {
    "x": [-1.0, 0.5, 2.0, 0.3],
    "y": [0.4, 1.7, 3.1, 0.9],
    "k": [0, 3, 0, 7],
    "group": [1, 2, 2, 1],
    "event": [1, 0, 1, 1],
}


def derived(path):
    programs = sf.Model(path, DATA, engine="stanli").explain().programs
    return "\n".join(programs[name] for name in SHOWN)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.stan")), ids=lambda path: path.stem)
def test_derived_programs_read_as_expected(path):
    assert derived(path) == path.with_suffix(".expected").read_text()


if __name__ == "__main__":
    for program in FOLDER.glob("*.stan"):
        program.with_suffix(".expected").write_text(derived(program))
