"""On random models in many spellings, every derived result is right or refused."""

import pytest
from derive.random_models import study
from derive.random_models.checks import RESULTS
from derive.random_models.draft import SPELLINGS

MOST_REFUSED, MOST_WITHHELD = 0.10, 0.001


@pytest.mark.parametrize("seed", range(0, 40 * (SPELLINGS + 1), SPELLINGS + 1))
def test_a_random_model_is_derived_rightly_or_refused(seed):
    found = study.examine(seed)
    assert not (found.wrong or found.withheld), str(found)


@pytest.mark.validate
def test_no_random_model_is_wrong_and_few_are_refused(capsys):
    verdicts = [study.examine(seed) for seed in range(2400)]
    with capsys.disabled():
        print(study.summary(verdicts))
    wrong = sorted((str(found) for found in verdicts if found.wrong), key=len)
    assert not wrong, "\n".join([f"{len(wrong)} are wrong. The shortest:", *wrong[:5]])
    assert sum(bool(f.refused or f.withheld) for f in verdicts) <= MOST_REFUSED * len(verdicts)
    right = sum(len(RESULTS) - len(found.refused) for found in verdicts)
    assert sum(len(found.withheld) for found in verdicts) < MOST_WITHHELD * right
