"""The typed record of a run, and the JSON that a fit stores it as."""

import json

import pytest
from inference.method_models import coin, verdicts

from stanflow import runs
from stanflow.findings import judge_rhat
from stanflow.inference.registry import NAMES


@pytest.mark.parametrize("method", NAMES)
def test_each_method_has_a_record_that_holds_all_it_stored(method):
    settings = {"keep": 0.1} if method == "abc" else {}
    fit = coin().fit(method, chains=1, draws=50, progress=False, **settings)
    run = runs.run_of(fit.tree)
    assert type(run) is not runs.MethodRun
    assert json.loads(run.to_json()) == fit.info


def test_only_optional_fields_are_left_out_when_unknown():
    stored = json.loads(runs.GridRun(outside=None, log_integral=0.0).to_json())
    assert stored == {"settings": {}, "outside": None, "log_integral": 0.0}


def test_a_diagnostic_that_was_not_recorded_is_none_and_no_pass():
    fit = coin().fit("grid")
    assert verdicts(fit)["grid"] == "pass"
    older = {key: value for key, value in fit.info.items() if "misplaced" not in key}
    fit.tree.attrs["info"] = json.dumps(older)
    assert runs.run_of(fit.tree).surely_misplaced is None
    assert "grid" not in verdicts(fit)


def test_an_unknown_rhat_is_no_pass():
    judged = [judge_rhat(r_hat) for r_hat in (1.01, 1.05, 1.06, float("nan"))]
    assert judged == ["pass", "warning", "failure", "not checked"]
