"""Run scikit-learn's installed tests of trees and ensembles, with gputrees' classes swapped in.

`python ci/sklearn_tests.py` prints the share that pass, and fails if it is under 91%. Arguments go
to pytest. docs/differences.md gives the cause of each failure.
"""

import sys
import tempfile
from collections import Counter

import matplotlib
import pytest
import sklearn.ensemble
import sklearn.tree

import gputrees

LEAST_SHARE = 0.91
MODULES = [
    *(f"sklearn.tree.tests.test_{name}" for name in ("tree", "monotonic_tree", "export")),
    *(f"sklearn.ensemble.tests.test_{name}" for name in ("forest", "bagging", "weight_boosting")),
]


class LeafSums:
    """Counts the outcomes."""

    def __init__(self):
        self.outcomes = Counter()

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.outcomes[report.outcome] += 1


def main():
    matplotlib.use("agg")
    for theirs, ours in ((sklearn.tree, gputrees.tree), (sklearn.ensemble, gputrees.ensemble)):
        for name in ours.__all__:
            setattr(theirs, name, getattr(ours, name))
    exact_sum = LeafSums()
    with tempfile.TemporaryDirectory() as root:  # so that this project's settings do not apply
        options = ["--rootdir", root, "--config-file", "/dev/null", "-p", "no:cacheprovider"]
        options += ["--quiet", "--tb=line", "--disable-warnings", "-k", "not absolute_error"]
        pytest.main([*options, *sys.argv[1:], "--pyargs", *MODULES], [exact_sum])
    passed, failed = exact_sum.outcomes["passed"], exact_sum.outcomes["failed"]
    share = passed / max(passed + failed, 1)
    print(f"{passed} of {passed + failed} tests pass, {share:.1%}.")
    return int(share < LEAST_SHARE)


if __name__ == "__main__":
    sys.exit(main())
