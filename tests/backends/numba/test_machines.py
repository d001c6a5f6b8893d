"""Ctrl-C, and installs that are read-only, full or broken. Each runs in a child process."""

import os
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import numba
import numpy as np
import pytest
from numba import typeof

import gputrees
from tests.backends.numba import compiled_return_types, is_only_numbers
from tests.support import noisy

ROOT = Path(gputrees.__file__).parents[1]

INTERRUPTED = """
import os, signal, sys, threading
import numpy as np
import gputrees as gt

def interrupt(job, seconds):
    timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT))
    try:
        timer.start()
        while True:
            job()
    except KeyboardInterrupt:
        timer.cancel()

class InterruptImport:
    def find_spec(self, name, *_):
        if name == "numba.core.typing":
            os.kill(os.getpid(), signal.SIGINT)

X = np.random.default_rng(0).random((3000, 6), np.float32)
y = X[:, 0] + X[:, 1] > X[:, 2] * 2
forest = gt.RandomForestClassifier(3, random_state=0, backend="numpy")
expected = forest.fit(X, y).predict_proba(X)
forest.set_params(backend="numba")
sys.meta_path.insert(0, InterruptImport())
interrupt(lambda: forest.fit(X, y), 600)
for n_jobs in (1, 2):
    stumps = gt.AdaBoostClassifier(gt.DecisionTreeClassifier(max_depth=1, n_jobs=n_jobs))
    forest.set_params(n_jobs=n_jobs)
    uses = lambda X, y: forest.predict(X), lambda X, y: forest.shap_values(X[:9])
    booster = gt.HistGradientBoostingClassifier(max_iter=20, n_jobs=n_jobs)
    boost = lambda X, y: booster.fit(np.tile(X, 4), y)  # enough cells for two threads
    for job in (forest.fit, stumps.fit, boost, *uses):
        for seconds in (0.003, 0.011, 0.037):  # on a first call, it is compiling or loading
            interrupt(lambda: job(X, y), seconds)
        job(X, y)
        for seconds in (0.002, 0.005, 0.013, 0.029):
            interrupt(lambda: job(X, y), seconds)
    assert (forest.fit(X, y).predict_proba(X) == expected).all()
print("sound")
"""

SAMPLES = """
import numpy as np
from gputrees.backends import select_backend
{fault}
arguments = np.arange(2, dtype=np.uint64), 50, 50, None
backend = select_backend("auto", 1)
expected = select_backend("numpy").draw_counts(*arguments)
assert (backend.draw_counts(*arguments) == expected).all()
assert (backend.sort(np.ones((3, 2))).sizes == 3).all()
print(backend.name)
"""

READ_ONLY = """
import tempfile
def refuse(*_, **__):
    raise PermissionError(30, "Read-only file system")
tempfile.TemporaryFile = refuse  # which is how Numba tries a folder
"""

FULL = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
"""

BROKEN = """
import sys
class Broken:
    def find_spec(self, name, *_):
        if name == "llvmlite.binding":
            raise OSError("libllvmlite.so is missing")
sys.meta_path.insert(0, Broken())
"""

#: Newer releases of Numba, as they might be.
MOVED_CLASS = """
import numba.core.caching, numba.core.ccallback
del numba.core.caching.FunctionCache
"""

MOVED_ATTRIBUTE = """
from numba.core.dispatcher import Dispatcher
import sys
def read(self):
    if sys._getframe(1).f_globals["__name__"].startswith("gputrees"):
        raise AttributeError("_cache")
    return self.moved
Dispatcher._cache = property(read, lambda self, cache: setattr(self, "moved", cache))
"""

MOVED_EXTENSION = """
import numba.extending
del numba.extending.register_model
"""


def run(script, environment=None):
    command = [sys.executable, "-B", "-W", "always::RuntimeWarning", "-c", script]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip(), done.stderr


def sample(cache, fault=""):
    """The backend that ran two small kernels on the CPU, and the warnings that it gave."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    kept |= {"NUMBA_CACHE_DIR": str(cache), "CUDA_VISIBLE_DEVICES": "", "GPUTREES_BACKEND": ""}
    name, errors = run(SAMPLES.format(fault=fault), kept)
    lines = [line for line in errors.splitlines() if "GPU is present" not in line]
    return name, [line for line in lines if "RuntimeWarning: " in line]


def test_ctrl_c_at_any_moment_leaves_the_next_fit_sound(ctrl_c):
    assert run(INTERRUPTED)[0] == "sound"


def test_kernels_return_only_numbers():
    """Returning an array or a named tuple is a segmentation fault if Ctrl-C is pending."""
    X, y = noisy(classes=2)
    gputrees.RandomForestClassifier(2, backend="numba").fit(X, y).shap_values(X[:3])
    gputrees.AdaBoostClassifier(n_estimators=2, backend="numba").fit(X, y).predict(X)
    found = list(compiled_return_types())
    assert {"grow_pending", "_choose"} <= {kernel.__name__ for kernel, _ in found}
    assert not [(kernel, kind) for kernel, kind in found if not is_only_numbers(kind)]


def test_arrays_and_named_tuples_are_not_only_numbers():
    pair = namedtuple("Pair", "low high")(1, 2)
    assert is_only_numbers(typeof((1, 2.0)))
    assert not any(is_only_numbers(typeof(each)) for each in (np.ones(1), pair, (1, np.ones(1))))


@pytest.mark.parametrize("fault", [READ_ONLY, FULL], ids=["read-only", "full"])
def test_a_cache_that_cannot_be_written_costs_one_warning(tmp_path, fault):
    name, [warning] = sample(tmp_path, fault)
    assert name == "numba"
    assert "NUMBA_CACHE_DIR" in warning


def test_a_damaged_cache_costs_one_warning_and_is_mended(tmp_path):
    assert sample(tmp_path) == ("numba", [])
    [index], [code] = tmp_path.rglob("sampling*.nbi"), tmp_path.rglob("binning*.nbc")
    index.write_bytes(b"")
    code.write_bytes(code.read_bytes()[:999])
    name, [warning] = sample(tmp_path)
    assert name == "numba"
    assert "Numba's cache" in warning
    assert sample(tmp_path) == ("numba", [])


def test_a_numba_that_fails_to_import_costs_one_warning(tmp_path):
    name, [warning] = sample(tmp_path, BROKEN)
    assert name == "numpy"
    assert "libllvmlite.so is missing" in warning


@pytest.mark.parametrize("change", [MOVED_CLASS, MOVED_ATTRIBUTE], ids=["class", "attribute"])
def test_public_caching_stands_in_where_the_private_parts_have_moved(tmp_path, change):
    assert sample(tmp_path, change) == ("numba", [])
    assert list(tmp_path.rglob("sampling*.nbc"))


def test_a_numba_that_does_not_suit_is_not_called_missing(tmp_path):
    name, [warning] = sample(tmp_path, MOVED_EXTENSION)
    assert name == "numpy"
    assert f"Numba {numba.__version__} is installed" in warning
    assert "pip install" not in warning
