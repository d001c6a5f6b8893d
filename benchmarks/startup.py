"""What a new process pays beyond its imports: `python -m benchmarks.startup`."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

PROGRAM = """
import time, numpy as np, gputrees
X = np.random.default_rng(0).normal(size=(1000, 10))
start = time.perf_counter()
model = {work}
print(time.perf_counter() - start)
{after}
"""
_FITS = {"forest": "RandomForestClassifier", "booster": "HistGradientBoostingClassifier"}


def _seconds(folder: str, work: str, after: str = "") -> float:
    """How long some work takes in a new process that keeps its files and kernels in `folder`."""
    environment = os.environ | {"NUMBA_CACHE_DIR": folder, "CUPY_CACHE_DIR": folder}
    command = [sys.executable, "-c", PROGRAM.format(work=work, after=after)]
    return float(subprocess.check_output(command, env=environment))


def waits() -> Iterator[tuple[str, float]]:
    """Each kind of first call, with its seconds."""
    for name, kind in _FITS.items():
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as empty:
            fit, path = f"gputrees.{kind}().fit(X, X[:, 0] > 0)", os.path.join(folder, "model")
            yield f"the first {name} fit, which compiles", _seconds(folder, fit)
            yield "the same in a later process", _seconds(folder, fit, f"model.save({path!r})")
            row = f"gputrees.load({path!r}).predict_proba(X[:1])"
            yield f"loading that {name} and predicting a row, with no cache", _seconds(empty, row)


if __name__ == "__main__":
    for what, seconds in waits():
        print(f"{what}: {seconds:.2f} s", flush=True)
