"""Which backend runs, and what is said when one cannot."""

import subprocess
import sys

import pytest

import gputrees as gt
from gputrees.backends import why_unavailable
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


def test_an_ensembles_backend_overrides_its_trees():
    tree = gt.DecisionTreeClassifier(backend="numpy")
    assert gt.BaggingClassifier(tree).fit(*noisy()).backend_ == "numpy"
    bagging = gt.BaggingClassifier(tree, backend="numba").fit(*noisy())
    assert bagging.backend_ == bagging[0].backend == "numba"
    assert tree.backend == "numpy"
