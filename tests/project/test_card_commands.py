"""`ci/gpu` and `ci/gpu-docs`, under emulation at toy sizes."""

import json
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import pytest
from sklearn.base import BaseEstimator

from ci.card import ROOT, jobs, publish
from ci.card.__main__ import compare_models, run_step
from ci.card.processes import Worker, run_command
from ci.card.steps import Step, in_order_of_worth

ONLY = ("time small", "time regression", "counts, regression", ", 30000", "scikit-learn, small")


def run(script, *arguments):
    command = [ROOT / "ci" / script, *map(str, arguments)]
    environment = {**os.environ, "PYTHON": sys.executable}
    return subprocess.run(command, capture_output=True, text=True, env=environment)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    path = tmp_path_factory.mktemp("card") / "gpu.json"
    result = run("gpu", "--emulate", "--seconds", 3000, "--json", path, "--only", *ONLY)
    assert result.returncode == 0, result.stdout + result.stderr
    return path


def test_the_file_has_each_step_and_is_marked_as_emulated(written):
    document = json.loads(written.read_text())
    steps = {entry["name"]: entry for entry in document["steps"]}
    assert (document["emulated"], document["machine"]["gpu"]) == (True, "emulator")
    assert {entry["status"] for entry in steps.values()} == {"passed"}
    assert steps["time small"]["stages"]["grow_subtrees"] > 0
    assert steps["peer scikit-learn, small"]["result"]["fit_seconds"] > 0

    page = (ROOT / "docs" / publish.PAGE).read_bytes()
    refusal = run("gpu-docs", written)
    assert (refusal.returncode, "emulator" in refusal.stderr) == (1, True)
    assert (ROOT / "docs" / publish.PAGE).read_bytes() == page

    # As if from a card, and into a copy of the page.
    docs = written.parent
    (docs / "pictures").mkdir()
    shutil.copy(ROOT / "docs" / publish.PAGE, docs)
    document["emulated"] = False
    with pytest.raises(ValueError, match="equality"):
        publish.publish(document, docs)
    document["steps"].append({"name": "equality", "status": "passed"})
    document["steps"].append({"name": "peer cuml, small", "status": "failed"})
    for _ in range(2):
        publish.publish(document, docs)
    text = (docs / publish.PAGE).read_text()
    assert text.count("| Workload | Fit, s | Predict, s | scikit-learn fit, s |") == 1
    assert "| variant banked counts, regression |" in text
    assert "## Emulation" in text
    assert (docs / publish.PICTURE).read_bytes().startswith(b"\x89PNG")

    document["steps"].append({"name": "tests arrays", "status": "failed"})
    with pytest.raises(ValueError, match="tests arrays"):
        publish.publish(document, docs)


@pytest.mark.parametrize(
    ("code", "seconds", "status"),
    [("pass", 600, "passed"), ("1 / 0", 600, "failed"), ("while True: pass", 0.1, "timed out")],
)
def test_a_commands_status(code, seconds, status):
    assert run_command((sys.executable, "-c", code), seconds)["status"] == status


def test_a_worker_is_replaced_after_a_hang_or_a_failure():
    worker = Worker()
    assert worker.run("describe_machine", {}, 0)["status"] == "timed out"
    outcome = worker.run("time_workload", {"name": "unknown", "contender": "numpy"}, 600)
    assert (outcome["status"], "KeyError" in outcome["output"]) == ("failed", True)


def test_a_step_is_not_started_without_time_for_it():
    entry = run_step(Step("slow", 30, ("false",)), defaultdict(Worker), limit=120, left=29)
    assert entry == {"name": "slow", "status": "no time"}


def step_named(name):
    return next(step for step in in_order_of_worth() if step.name == name)


def test_the_kernels_tests_load_without_cudas_python_bindings(tmp_path, monkeypatch):
    (tmp_path / "cuda.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("GPUTREES_TEST_GPU", "1")
    outcome = run_command((*step_named("tests kernels").command, "--collect-only", "-qq"), 600)
    assert outcome["status"] == "passed", outcome["output"]
    assert "test_stumps.py" in outcome["output"]


def test_the_sanitizer_is_found_in_the_toolkit(tmp_path, monkeypatch):
    program = tmp_path / "bin" / "compute-sanitizer"
    program.parent.mkdir()
    program.write_text('#!/bin/sh\necho "$@"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_PATH", str(tmp_path))
    outcome = run_command(step_named("sanitizer memcheck").command, 600)
    assert outcome["status"] == "passed"
    assert outcome["output"].startswith("--tool memcheck")


def test_xgboost_without_cuda_is_not_timed_as_if_it_had_it(monkeypatch, backends):
    build = {"USE_CUDA": True}
    xgboost = SimpleNamespace(build_info=lambda: build, __spec__=ModuleSpec("xgboost", None))
    monkeypatch.setitem(sys.modules, "xgboost", xgboost)
    assert jobs.is_installed("xgboost-cuda")
    build["USE_CUDA"] = False
    assert jobs.time_workload("boost", "xgboost-cuda") == {"status": "absent"}


def test_bonsai_is_a_peer_of_the_booster_where_it_can_use_the_card(monkeypatch, backends):
    @dataclass
    class BonsaiClassifier(BaseEstimator):
        n_iters: int = 100
        max_depth: int = 6
        max_leaves: int = 31
        grower: str = "leafwise"
        device: str | None = None

    bonsai = SimpleNamespace(BonsaiClassifier=BonsaiClassifier, __spec__=ModuleSpec("bonsai", None))
    monkeypatch.setitem(sys.modules, "bonsai", bonsai)
    assert not jobs.is_installed("bonsai")  # another project's module
    bonsai.cuda_available = lambda: False
    assert jobs.is_installed("bonsai")
    assert jobs.time_workload(**step_named("peer bonsai-cuda, boost").timing)["status"] == "absent"
    bonsai.cuda_available = lambda: True
    assert jobs.is_installed("bonsai-cuda")
    deep, leafy = (
        jobs.make_model("bonsai-cuda", jobs.WORKLOADS[name], 1)
        for name in ("boost", "boost-leaves")
    )
    assert deep == BonsaiClassifier(500, 6, 64, "depthwise", "cuda")
    assert leafy == BonsaiClassifier(500, 255, 31, "leafwise", "cuda")


def test_a_different_model_is_a_failure():
    first, second = (
        {"name": mark, "timing": {"name": "small"}, "data": "", "result": {"fingerprint": mark}}
        for mark in "ab"
    )
    compare_models(second, [first])
    assert second["status"] == "failed"
