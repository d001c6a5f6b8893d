"""Which backend runs, and what is said when one cannot."""

import subprocess
import sys

import pytest

import gputrees as gt
from gputrees.backends import why_unavailable
from gputrees.backends.warming import Warming
from tests.support import noisy

WITHOUT_COMPILERS = """
import sys
sys.modules["numba"] = sys.modules["cupy"] = None
import gputrees as gt
X, y = [[0], [1]], [0, 1]
model = gt.RandomForestClassifier(2, bootstrap=False).fit(X, y)
print(model.backend_, model.predict(X))
for name in ("numba", "cuda"):
    try:
        model.set_params(backend=name).fit(X, y)
    except gt.BackendUnavailableError as error:
        print(error)
"""

FIRST_ROWS = """
import sys
import gputrees as gt
from gputrees.backends.warming import WARMING
model = gt.load(sys.argv[1])
first = model.predict([[0.5, 1.0]])
assert not {"numba", "cupy"} & set(sys.modules)
calls = 1
while not WARMING.is_over:
    assert model.predict([[0.5, 1.0]]) == first
    calls += 1
assert calls < 1000 and {"numba", "cupy"} & set(sys.modules)
"""


def chosen(**parameters):
    return gt.DecisionTreeClassifier(**parameters).fit(*noisy(20)).backend_


def test_auto_takes_a_gpu_first(backends):
    assert chosen() == "cuda"


def test_auto_takes_numba_where_there_is_no_gpu():
    assert chosen() == ("numba" if why_unavailable("cuda") else "cuda")


def test_the_environment_overrides_auto_alone(monkeypatch):
    monkeypatch.setenv("GPUTREES_BACKEND", "numpy")
    assert chosen() == "numpy"
    assert chosen(backend="numba") == "numba"
    monkeypatch.setenv("GPUTREES_BACKEND", "fast")
    with pytest.raises(ValueError, match="GPUTREES_BACKEND"):
        chosen()


def test_numpy_needs_neither_numba_nor_cupy():
    command = [sys.executable, "-c", WITHOUT_COMPILERS]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert output.startswith("numpy [0 1]")
    assert "pip install numba" in output
    assert "cuda13" in output


def test_a_new_process_predicts_in_numpy_until_the_kernels_are_worth_loading(tmp_path):
    model = gt.RandomForestRegressor(400, backend="numpy").fit([[0, 0], [1, 1]], [0, 1])
    model.set_params(backend="auto").save(tmp_path / "model")
    subprocess.run([sys.executable, "-c", FIRST_ROWS, tmp_path / "model"], check=True)


def test_a_large_prediction_goes_to_the_kernels_at_once():
    assert Warming().takes(n_rows=1, n_trees=100)
    assert not Warming().takes(n_rows=100_000, n_trees=100)


def test_an_ensembles_backend_overrides_its_trees():
    tree = gt.DecisionTreeClassifier(backend="numpy")
    assert gt.BaggingClassifier(tree).fit(*noisy()).backend_ == "numpy"
    bagging = gt.BaggingClassifier(tree, backend="numba").fit(*noisy())
    assert bagging.backend_ == bagging[0].backend == "numba"
    assert tree.backend == "numpy"
