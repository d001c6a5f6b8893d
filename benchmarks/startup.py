"""What a new process pays before its first forest: `python -m benchmarks.startup`."""

import os
import subprocess
import sys
import tempfile
from functools import partial

from benchmarks.measure import timed

PROGRAM = """
import numpy as np, gputrees
X = np.random.default_rng(0).normal(size=(1000, 10))
gputrees.RandomForestClassifier().fit(X, X[:, 0] > 0).predict(X)
"""


def main() -> None:
    """Time a small program with empty kernel caches, and then with filled ones."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache, "CUPY_CACHE_DIR": cache}
        run = partial(subprocess.run, [sys.executable, "-c", PROGRAM], env=environment, check=True)
        print(f"import, compile, fit and predict: {timed(run)[0]:.1f} s")
        print(f"the same in a later process: {timed(run)[0]:.1f} s")


if __name__ == "__main__":
    main()
