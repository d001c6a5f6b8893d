"""What to run on a card, with the most worthwhile first."""

import importlib.util
import os
import shutil
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from benchmarks.contenders import offers
from benchmarks.workloads import GPU_WORKLOADS, WORKLOADS

GIB = 2**30
PEERS = ("cuml", "xgboost-cuda", "bonsai-cuda", "scikit-learn")
CROSSOVER_ROWS = (1000, 3000, 10_000, 30_000, 100_000)

#: Alternatives to the default `Tuning`, and the workloads on which each could matter.
VARIANTS = {
    "banked counts": ({"banked_counts": True}, ("regression", "adaboost")),
    "128 registers": ({"search_blocks": 2}, ("narrow", "regression")),
    "graphs": ({"graphs": True}, ("boost", "boost-leaves")),
    "no overlap": ({"transit_bytes": 2**40}, ("narrow16",)),
}
_FIRST_WORKLOADS = ("narrow", "narrow16", "large16", "small", "boost")
_TEST_FOLDER = "tests/backends"
#: Not even imported: a card adds nothing to them, and one needs packages that its machine may lack.
_CARDLESS_TESTS = "test_emulated_*.py", "test_compile.py"


class Step(NamedTuple):
    """A command or, if there is none, the arguments of `jobs.time_workload`."""

    name: str
    #: A guess at how long it takes. It is not started with less time left.
    seconds: float
    command: tuple[str, ...] = ()
    timing: dict[str, Any] | None = None


def in_order_of_worth() -> Iterator[Step]:
    """Every step."""
    every_kernel = sys.executable, "-m", "tests.every_kernel"
    yield Step("equality", 30, every_kernel)
    yield from (_timing(f"time {name}", name) for name in _FIRST_WORKLOADS)
    yield _tests("arrays", 40, "cuda/test_arrays.py")
    others = [name for name in GPU_WORKLOADS if name not in _FIRST_WORKLOADS]
    yield from (_timing(f"time {name}", name) for name in others)
    for variant, (tuning, names) in VARIANTS.items():
        yield from (_timing(f"variant {variant}, {name}", name, tuning=tuning) for name in names)
    yield _timing("limit large16 to 4 GiB", "large16", changes={"memory_limit": 4 * GIB})
    yield _sanitizer("memcheck", every_kernel)
    for rows in CROSSOVER_ROWS:
        for backend in ("cuda", "numba"):
            yield _timing(f"crossover {backend}, {rows}", "small", backend, changes={"rows": rows})
    yield from _peers(PEERS[:-1])
    ignored = (f"--ignore-glob=*/{name}" for name in ("test_arrays.py", *_CARDLESS_TESTS))
    yield _tests("kernels", 90, "cuda", *ignored)
    yield _tests("backends", 60, "test_equality.py", "-k", "not (thread_count or large_shared)")
    yield _timing("time huge16", "huge16")
    yield _sanitizer("racecheck", every_kernel)
    yield from _peers(PEERS[-1:])


def _timing(name: str, workload: str, contender: str = "cuda", **options: Any) -> Step:
    rows = options.get("changes", {}).get("rows", WORKLOADS[workload].rows)
    million_rows = rows * WORKLOADS[workload].features / 28e6
    per_million = {"cuda": 1.5, "scikit-learn": 40}.get(contender, 10)
    timing = {"name": workload, "contender": contender, **options}
    return Step(name, 3 + per_million * million_rows, timing=timing)


def _peers(peers: tuple[str, ...]) -> Iterator[Step]:
    for name in sorted(GPU_WORKLOADS, key=lambda name: WORKLOADS[name].rows):
        having = (peer for peer in peers if offers(peer, WORKLOADS[name]))
        yield from (_timing(f"peer {peer}, {name}", name, peer) for peer in having)


def _tests(name: str, seconds: float, path: str, *options: str) -> Step:
    command = [sys.executable, "-m", "pytest", "--quiet", "--maxfail=10", f"{_TEST_FOLDER}/{path}"]
    command += options
    if importlib.util.find_spec("xdist"):  # most of the time goes on compiling, which it shares out
        command += ["--numprocesses=auto", "--maxprocesses=8"]
    return Step(f"tests {name}", seconds, tuple(command))


def _sanitizer(tool: str, program: tuple[str, ...]) -> Step:
    # CuPy finds a card's attributes by trying them all, and each refusal would count as an error.
    options = "--tool", tool, "--report-api-errors", "no", "--error-exitcode", "1"
    return Step(
        f"sanitizer {tool}", 30, (_toolkit_program("compute-sanitizer"), *options, *program)
    )


def _toolkit_program(name: str) -> str:
    """NVIDIA's installers leave the CUDA Toolkit off the PATH."""
    toolkit = os.environ.get("CUDA_PATH") or os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    return shutil.which(name) or f"{toolkit}/bin/{name}"
