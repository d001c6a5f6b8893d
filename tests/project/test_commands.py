"""The main job and the benchmarks, run as a user runs them, on small data."""

import hashlib
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from benchmarks import report, stages
from benchmarks.datasets import Dataset
from benchmarks.measure import Result
from benchmarks.workloads import WORKLOADS, Workload, make
from gputrees import HistGradientBoostingClassifier
from tests import every_kernel


def run(*arguments):
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])


@pytest.fixture
def table(tmp_path):
    X, y = make(400, 12, 2)
    frame = pd.DataFrame(X[:, :5]).add_prefix("x").assign(target=np.where(y, "yes", "no"))
    frame["kind"] = pd.Series(np.where(X[:, 10] > 0, "a", "b")).mask(X[:, 11] > 1)
    frame.to_csv(tmp_path / "table.csv", index=False)
    frame.to_parquet(tmp_path / "table.parquet")
    return tmp_path / "table.csv"


def test_the_main_job_shows_equal_fingerprints():
    result = run("gputrees", "--rows", 2000)
    assert result.returncode == 0, result.stderr
    assert re.search(r"cuda +(found|absent: .*cuda)", result.stdout)
    digits = result.stdout.split("Synthetic")[0]
    for model in ("forest", "booster"):
        numba, numpy = re.findall(
            rf"{model} +(?:numba|numpy) .* (0\.9\d+) +([0-9a-f]{{16}})", digits
        )
        assert numba == numpy


def test_the_workloads_have_not_changed():
    X, y = make(1000, 28, 7)
    assert np.bincount(y).tolist() == [143, 143, 143, 142, 143, 143, 143]
    assert hashlib.sha256(X[:, 1:4].tobytes() + y.tobytes()).hexdigest()[:16] == "314ecfb6ad30e25d"


def test_the_benchmark_on_a_users_file(table, tmp_path):
    outputs = "--json", tmp_path / "out.json", "--chart", tmp_path / "out.svg"
    contenders = "--contenders", "numba", "numpy", "scikit-learn"
    result = run("benchmarks", table, "--trees", 20, "--repeats", 1, *contenders, *outputs)
    assert result.returncode == 0, result.stderr
    document = json.loads((tmp_path / "out.json").read_text())
    numba, numpy, peer = document["results"]
    assert numba["fingerprint"] == numpy["fingerprint"] != peer["fingerprint"]
    assert numba["score"] == numpy["score"] == pytest.approx(peer["score"], abs=0.1)
    assert f"AUC {peer['score']:.4f}" in result.stdout
    assert document["machine"]["numpy"] == np.__version__
    assert "<svg" in (tmp_path / "out.svg").read_text()


def test_a_sweep(tmp_path):
    arguments = "--sweep", 200, 400, "--trees", 2, "--contenders", "numpy"
    result = run("benchmarks", "adaboost", *arguments, "--chart", tmp_path / "sweep.png")
    assert re.findall(r"adaboost, (\d+) \| numpy", result.stdout) == ["200", "400"]
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")


def test_where_the_gpu_overtakes():
    times = {"cuda": [1, 3, 3, 4], "numba": [2, 2, 5, 50]}
    results = [
        Result("", 10**power, name, 0, seconds, 0, 0, 0, None, "", 0, None)
        for name, each in times.items()
        for power, seconds in enumerate(each, start=1)
    ]
    assert report.crossover(results) == "cuda is ahead of numba from 1,000 rows."


@pytest.mark.parametrize("module", ["benchmarks", "benchmarks.accuracy"])
def test_a_wrong_target_is_named(table, module):
    result = run(module, table, "--target", "label")
    assert result.returncode == 1
    assert result.stderr.startswith("error: no column is named 'label'")


@pytest.mark.parametrize("family", ["RandomForest", "AdaBoost", "HardExampleBoosting"])
def test_the_accuracy_table(table, family):
    files = table, table.with_suffix(".parquet")
    output = run("benchmarks.accuracy", *files, "--seeds", 2, "--family", family).stdout
    scores = re.findall(r"\| table \| AUC \| (0\.\d+) \| (0\.\d+)", output)
    assert len(scores) == 2
    assert min(float(score) for pair in scores for score in pair) > 0.55


def test_the_losses_are_those_of_the_default_booster(table, tmp_path):
    chart = tmp_path / "losses.png"
    output = run("benchmarks.accuracy", table, "--peers", "--seeds", 1, "--chart", chart).stdout
    frame = pd.read_csv(table).sample(frac=1, random_state=0)
    y, cut = frame.pop("target"), 2 * len(frame) // 3
    booster = HistGradientBoostingClassifier(random_state=0).fit(frame[:cut], y[:cut])
    loss = log_loss(y[cut:], booster.predict_proba(frame[cut:]))
    assert f"| table | log loss | {loss:.5g} |" in output
    assert "| AutoTrees fast | AutoTrees normal | AutoTrees best |" in output
    assert "| table | CPU seconds |" in output
    assert chart.stat().st_size


def test_flipping_changes_only_training_labels():
    clean = Dataset.synthetic(Workload(5000, 12, 3, test_rows=10))
    noisy = clean.mislabelled(0.2, seed=0)
    assert np.mean(noisy.y_train != clean.y_train) == pytest.approx(0.2, abs=0.02)
    assert set(noisy.y_train) == {0, 1, 2}
    assert noisy.y_test is clean.y_test


def test_a_missing_folder_is_named_before_the_work(table):
    result = run("benchmarks", table, "--json", table.parent / "absent" / "results.json")
    assert (result.returncode, result.stdout) == (2, "")
    assert "there is no folder" in result.stderr


def test_results_outlast_a_later_failure(table):
    unusable, saved = table.with_name("unusable.csv"), table.with_name("results.json")
    unusable.write_text("a,b\n1,2\n")
    options = "--contenders", "numpy", "--trees", 2, "--repeats", 1, "--json", saved
    assert run("benchmarks", table, unusable, *options).returncode == 1
    assert [each["workload"] for each in json.loads(saved.read_text())["results"]] == [table.name]


def test_times_by_stage(backends, monkeypatch, capsys):
    monkeypatch.setitem(WORKLOADS, "tiny", Workload(200, 12, 2, trees=2))
    monkeypatch.setattr(sys, "argv", ["stages", "tiny"])
    stages.main()
    assert re.search(
        r"tiny: [\d.]+ s.*grow_subtrees +[\d.]+ ms", capsys.readouterr().out, re.DOTALL
    )


def test_the_sanitizers_program_launches_every_kernel():
    sources = "".join(path.read_text() for path in Path(__file__).parents[2].glob("kernels/*/*"))
    kernels = set(re.findall(r"^KERNEL void (?:[A-Z_]+ |__.*\s+)?(\w+)\(", sources, re.MULTILINE))
    assert len(kernels) > 20
    assert kernels - every_kernel.launch_all() == set()
