"""Calibration passes what is right, fails what is wrong, and survives interruption."""

import json
import os
import signal
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import numpy as np
import pytest
from comparison.closed_forms import REALS, Y, model, program

import stanflow as sf
from stanflow.executors import dask_executor
from stanflow.simulation.journal import Journal
from stanflow.simulation.trial import TrialResult
from stanflow.simulation.verdict import Calibration

MEAN = program(REALS, "real m;", "m ~ normal(0, 2); y ~ normal(m, 1);")
QUICK = {"warmup": 150, "draws": 400}


class Here(Executor):
    """Runs each job in this process, which spares the start of workers."""

    def submit(self, function, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future


def exact_sampler(code, data, seed):
    variance = 1 / (len(data["y"]) + 1 / 4)
    return {"m": np.random.default_rng(seed).normal(variance * sum(data["y"]), variance**0.5, 400)}


def prior_sampler(code, data, seed):
    return {"m": np.random.default_rng(seed).normal(0, 2, 400)}


@pytest.mark.slow
def test_a_right_model_passes_with_the_same_ranks_on_any_executor():
    subject = model(MEAN, {"y": Y})
    result = subject.calibrate(simulations=20, **QUICK)
    assert result.ok
    assert list(result.table.index) == ["m", "log-likelihood"]
    with ThreadPoolExecutor(2) as threads:
        assert result.ranks.equals(
            subject.calibrate(simulations=20, executor=threads, **QUICK).ranks
        )


def test_a_sampler_that_ignores_the_data_fails_on_the_log_likelihood_alone():
    subject = model(MEAN, {"y": Y})
    assert subject.calibrate(simulations=60, method=exact_sampler, executor=Here()).ok
    result = subject.calibrate(simulations=60, method=prior_sampler, executor=Here())
    assert not result.ok
    assert result.table.query("departure > 1").pattern.to_dict() == {
        "log-likelihood": "draws too low"
    }


@pytest.mark.parametrize(("jacobian", "ok"), [("target += -log(s);", True), ("", False)])
def test_a_missing_jacobian_fails(jacobian, ok):
    def scale(prior):
        code = program(REALS, "real<lower=0> s;", f"{prior} y ~ normal(0, s);")
        return model(code, {"y": Y[:1]})

    result = scale(f"log(s) ~ normal(0, 1.5); {jacobian}").calibrate(
        simulate_from=scale("s ~ lognormal(0, 1.5);"), simulations=60, executor=Here(), **QUICK
    )
    assert result.ok == ok
    assert result.table.pattern["s"] == ("" if ok else "draws too high")


def test_constant_cells_are_not_ranked_and_short_chains_are_lengthened():
    code = program(
        "array[3] vector[2] y;",
        "cholesky_factor_corr[2] L;",
        "L ~ lkj_corr_cholesky(3); y ~ multi_normal_cholesky([0, 0]', L);",
    )
    subject = model(code, {"y": Y.reshape(3, 2)})
    result = subject.calibrate(simulations=20, executor=Here(), warmup=150, draws=90)
    assert list(result.table.index) == ["L[2,1]", "L[2,2]", "log-likelihood"]
    assert (result.ok, result.failed) == (True, 0)


def test_failed_fits_are_counted_and_too_many_are_not_a_pass():
    def unreliable(code, data, seed):
        if seed % 4 == 0:
            raise sf.EngineError("out of luck")
        return {"m": np.zeros(400)} if seed % 4 == 1 else exact_sampler(code, data, seed)

    result = model(MEAN, {"y": Y}).calibrate(simulations=60, method=unreliable, executor=Here())
    assert not result.ok
    assert result.failed == 60 - len(result.ranks) > 15
    for words in ("could not run", "effective draws", "out of luck"):
        assert words in result.findings[0].message


def test_a_sampler_that_never_runs_is_an_error():
    def broken(code, data, seed):
        raise sf.EngineError("no compiler")

    with pytest.raises(sf.EngineError, match="no compiler"):
        model(MEAN, {"y": Y}).calibrate(simulations=12, method=broken, executor=Here())


def test_an_interrupted_run_resumes_unless_its_content_changed(tmp_path, monkeypatch):
    monkeypatch.setenv("STANFLOW_CACHE", str(tmp_path))
    options = {"simulations": 6, "executor": Here(), **QUICK}
    subject, add, added = model(MEAN, {"y": Y}), Journal.add, []

    def interrupt(*arguments):
        if len(added) == 4:
            raise KeyboardInterrupt
        added.append(add(*arguments))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "add", interrupt)
        subject.calibrate(**options)
    (journal,) = tmp_path.rglob("*.jsonl")
    journal.write_text(journal.read_text() + '\n["cut sh')

    edited = model(MEAN.replace("(m, 1)", "(m, 1.0)"), {"y": Y})
    assert edited.calibrate(**options).calibration.resumed == 0
    assert subject.calibrate(**options, adapt_delta=0.9).calibration.resumed == 0
    resumed = subject.calibrate(**options)
    assert resumed.calibration.resumed == 4
    assert not journal.exists()
    assert resumed.ranks.equals(subject.calibrate(**options).ranks)


@pytest.mark.slow
def test_dask_workers_build_once_each_and_one_may_die(tmp_path, monkeypatch):
    from distributed import Client, Nanny, Scheduler, SpecCluster

    def worker(name):
        options = {"nthreads": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        options |= {"env": {"STANFLOW_CACHE": str(tmp_path / name)}, "memory_limit": 0}
        return {"cls": Nanny, "options": options | {"local_directory": str(tmp_path / name)}}

    def builds():
        """When each build ended. A digest that is still empty is being written."""
        digests = {path: path.stat() for path in tmp_path.glob("*/models/*.digest")}
        return {path: stat.st_mtime_ns for path, stat in digests.items() if stat.st_size}

    subject = model(MEAN, {"y": Y}, engine="cmdstan")
    options = {"simulations": 24, **QUICK}
    local = subject.calibrate(executor=Here(), **options)

    monkeypatch.setenv("STANFLOW_CACHE", str(tmp_path / "client"))
    loopback = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    scheduler, add, killed = {"cls": Scheduler, "options": loopback}, Journal.add, {}
    with (
        SpecCluster({name: worker(name) for name in "ab"}, scheduler) as cluster,
        Client(cluster, set_as_default=False) as client,
        dask_executor(cluster.scheduler_address) as executor,
    ):
        client.wait_for_workers(2)
        victim = min(client.run(os.getpid).values())

        def kill_a_worker(*arguments):
            if not killed and len(builds()) == 2:
                killed.update(builds=builds(), busy=any(client.processing().values()))
                os.kill(victim, signal.SIGKILL)
            add(*arguments)

        monkeypatch.setattr(Journal, "add", kill_a_worker)
        remote = subject.calibrate(executor=executor, **options)
    assert killed == {"builds": builds(), "busy": True}
    assert not (tmp_path / "client" / "models").exists()
    assert remote.failed == 0
    assert remote.ranks.equals(local.ranks)


@pytest.mark.slow
def test_the_result_as_text_json_and_a_page(tmp_path):
    code = program(
        "int N; int J; vector[N] y; array[N] int<lower=1, upper=J> g;",
        "vector[J] m;",
        "m ~ normal(0, 2); y ~ normal(m[g], 1);",
    )
    labels = ["<script>alert(1)</script>", "$1_$2\x1b[2J", "東京"]
    subject = model(code, {"y": Y, "g": labels * 2})
    result = subject.calibrate(simulations=20, method="quadratic", draws=100, executor=Here())
    assert "m[東京]" in str(result) and "\x1b" not in str(result)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["ok"] is True
    result.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert page.count("<img") == 4
    assert "<script>" not in page and "&lt;script&gt;" in page


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"simulations": 0}, "simulations"),
        ({"method": "nut"}, "nuts"),
        ({"iter_sampling": 5}, "draws"),
        ({"simulate_from": "other.stan"}, "must be a Model"),
        ({"method": lambda *_: {"m": np.zeros((2, 200))}, "simulations": 1}, r"shape \(draws\)"),
    ],
)
def test_bad_arguments_are_named(options, words):
    with pytest.raises(sf.StanflowError, match=words):
        model(MEAN, {"y": Y}).calibrate(**options)


def test_random_transformed_data_is_refused_by_calibration_and_kept_by_the_evidence():
    code = MEAN.replace("parameters", "transformed data { real c = normal_rng(0, 9); } parameters")
    subject = model(code.replace("normal(0, 2)", "normal(c, 2)"), {"y": Y})
    with pytest.raises(sf.NotDerivableError, match="random"):
        subject.calibrate()
    kept, redrawn = (subject.fit(draws=draws).evidence() for draws in (1000, 20))
    error = np.hypot(kept.mcse, redrawn.mcse)
    assert redrawn.log_value == pytest.approx(kept.log_value, abs=4 * error)


@pytest.mark.validate
def test_false_alarms_under_autocorrelated_draws():
    subject = model(MEAN, {"y": Y})
    runs = [subject.calibrate(simulations=100, method="metropolis", seed=s) for s in range(20)]
    assert sum(not run.ok for run in runs) <= 2


@pytest.mark.parametrize("narrowly", [False, True])
def test_only_a_narrow_failure_is_said_to_need_confirming(narrowly):
    def with_extra_top_ranks(count):
        ranks = [*range(100), *range(100 - count), *[99] * count]
        return Calibration(("m",), tuple(TrialResult([r]) for r in ranks), "nuts", 1)

    first_to_fail = next(c for c in map(with_extra_top_ranks, range(100)) if not c.ok)
    result = first_to_fail if narrowly else with_extra_top_ranks(60)
    assert ("another seed" in result.findings[0].advice) == narrowly
