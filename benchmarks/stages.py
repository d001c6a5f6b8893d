"""Each GPU workload's fit time, and its kernels' share: `python -m benchmarks.stages`."""

import argparse
import statistics
from functools import partial

import joblib

from benchmarks.contenders import make_model
from benchmarks.measure import timed
from benchmarks.workloads import GPU_WORKLOADS, WORKLOADS
from gputrees.backends import why_unavailable
from gputrees.backends.cuda import stage_times


def main() -> None:
    """Print a line for each workload, and one under it for each stage."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stages", description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(GPU_WORKLOADS), metavar="WORKLOAD")
    names = parser.parse_args().workloads
    if unknown := set(names) - set(WORKLOADS):
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(WORKLOADS)}")
    if reason := why_unavailable("cuda"):
        parser.exit(1, f"error: {reason}\n")
    for name in names:
        workload = WORKLOADS[name]
        X, y = workload.maker(workload.rows, workload.features, workload.classes)
        fit = partial(make_model("cuda", workload, joblib.cpu_count()).fit, X, y)
        first, *later = (timed(fit)[0] for _ in range(4))
        print(f"\n{name}: {statistics.median(later):.3f} s (first fit {first:.3f} s)")
        with stage_times() as stages:  # timing each launch slows the fit, so it is a fit apart
            fit()
        for stage, seconds in sorted(stages.items(), key=lambda item: -item[1]):
            print(f"  {stage:<24} {seconds * 1e3:9.2f} ms", flush=True)


if __name__ == "__main__":
    main()
