"""Results as a table and as a chart, with the machine that they came from."""

import importlib
import platform
import re
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
from matplotlib.figure import Figure

import gputrees
from benchmarks.contenders import CONTENDERS, PEERS, is_installed
from benchmarks.measure import Result

BASELINE = "scikit-learn"
_CPU_BOOSTERS, _GPU_BOOSTERS = ("xgboost", "lightgbm", "bonsai"), ("xgboost-cuda", "bonsai-cuda")
_PACKAGES = re.compile(
    r"numpy|numba|scikit-learn(-intelex)?|cupy.*|cuml.*|xgboost|lightgbm|bonsai-gbt|torch|jax"
)
_COLOURS = dict(
    zip(CONTENDERS, ("C2", "C0", "C9", "C1", "C5", "C4", "C6", "C3", "C8", "C7", "k"), strict=True)
)


def machine(threads: int) -> dict[str, Any]:
    """The hardware, and the versions of the libraries that take part."""
    processors = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    gpu = None
    if is_installed("cuda"):
        gpu = importlib.import_module("cupy").cuda.runtime.getDeviceProperties(0)["name"].decode()
    installed = sorted((each.name, each.version) for each in metadata.distributions())
    return {
        "cpu": processors[0] if processors else platform.machine(),
        "threads": threads,
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "gpu": gpu,
        "python": platform.python_version(),
        "gputrees": gputrees.__version__,
        **{name: version for name, version in installed if _PACKAGES.fullmatch(name)},
    }


TABLE_HEAD = (
    "| workload | contender | fit, s | × scikit-learn | first predict, s | predict, s "
    "| × scikit-learn | one row, ms | peak, MB | warm-up, s | score | fingerprint |\n"
    "|---|---|---:|---:|---:|---:|---:|---:|---:|---:|---|---|"
)


def table_rows(results: Sequence[Result]) -> str:
    """Markdown rows for the results of one workload."""
    baseline = next((each for each in results if each.contender == BASELINE), None)
    return "\n".join(f"| {' | '.join(_cells(result, baseline))} |" for result in results)


def _cells(result: Result, baseline: Result | None) -> list[str]:
    names = [result.workload.replace("|", r"\|"), result.contender]
    if result.is_estimate:  # the smaller model's other figures compare with nothing
        return [*names, fit_time(result), *[""] * 9]
    fit_lead = predict_lead = ""
    if baseline:
        about = "about " if baseline.is_estimate else ""
        fit_lead = f"{about}{baseline.whole_fit_seconds / result.fit_seconds:.1f}"
    if baseline and not baseline.is_estimate:
        predict_lead = f"{baseline.predict_again_seconds / result.predict_again_seconds:.1f}"
    peak = f"{result.peak_host_bytes / 1e6:.0f}"
    if result.peak_device_bytes is not None:
        peak += f" + {result.peak_device_bytes / 1e6:.0f} in CuPy's pool"
    return [
        *names,
        fit_time(result),
        fit_lead,
        f"{result.predict_seconds:.3f}",
        f"{result.predict_again_seconds:.3f}",
        predict_lead,
        f"{result.one_row_seconds * 1e3:.2f}",
        peak,
        f"{result.warm_up_seconds:.1f}",
        f"{result.metric} {result.score:.4f}",
        (result.fingerprint or "")[:8],
    ]


def fit_time(result: Result) -> str:
    """The seconds of the whole fit, with "about" before a time scaled up from fewer trees."""
    seconds = result.whole_fit_seconds
    figure = f"{seconds:,.0f}" if seconds >= 100 else f"{seconds:#.3g}"
    return f"about {figure}" if result.is_estimate else figure


def lead_over_boosters(results: Sequence[Result]) -> list[str]:
    """For each workload and backend, how many times as fast it is as each boosting library."""
    lines = []
    for own in (each for each in results if each.contender not in PEERS):
        rivals = _GPU_BOOSTERS if own.contender == "cuda" else _CPU_BOOSTERS
        leads = [
            f"{each.contender} {each.fit_seconds / own.fit_seconds:.1f} to fit and "
            f"{each.predict_again_seconds / own.predict_again_seconds:.1f} to predict"
            for each in results
            if each.workload == own.workload and each.contender in rivals
        ]
        if leads:
            lines.append(f"{own.workload}, {own.contender}'s lead over {'; '.join(leads)}")
    return lines


def crossover(results: Sequence[Result]) -> str:
    """Where, in a sweep of sizes, the GPU overtakes the CPU for good."""
    gpu, cpu = (
        {each.rows: each.fit_seconds for each in results if each.contender == name}
        for name in ("cuda", "numba")
    )
    if not (gpu and cpu):
        return "Finding where the GPU overtakes the CPU needs both cuda and numba."
    last_loss = max((rows for rows in gpu if gpu[rows] >= cpu[rows]), default=0)
    ahead = [rows for rows in gpu if rows > last_loss]
    return (
        f"cuda is ahead of numba from {min(ahead):,} rows."
        if ahead
        else "cuda never overtakes numba."
    )


def chart(results: Sequence[Result], described: dict[str, Any], path: Path, *, sweep: bool) -> None:
    """Fit times on a log scale: bars for each workload, or a line over the sizes of a sweep."""
    workloads = list(dict.fromkeys(each.workload for each in results))
    contenders = list(dict.fromkeys(each.contender for each in results))
    height = 4.5 if sweep else 1.6 + 0.3 * len(workloads) * len(contenders)
    figure = Figure((7.5, height), dpi=120, layout="constrained")
    axes = figure.subplots()
    thickness = 0.8 / len(contenders)
    for index, contender in enumerate(contenders):
        own = [each for each in results if each.contender == contender]
        times = [each.whole_fit_seconds for each in own]
        name = contender if contender in PEERS else f"gputrees, {contender}"
        style: dict[str, Any] = {"label": name, "color": _COLOURS[contender]}
        if sweep:
            axes.loglog([each.rows for each in own], times, marker="o", **style)
        else:
            places = [
                workloads.index(each.workload) + (index + 0.5) * thickness - 0.4 for each in own
            ]
            bars = axes.barh(places, times, thickness, log=True, **style)
            axes.bar_label(bars, [f"{fit_time(each)} s" for each in own], padding=3)
    if sweep:
        axes.set(xlabel="rows", ylabel="seconds to fit")
    else:
        axes.set_yticks(range(len(workloads)), workloads, parse_math=False)
        axes.set(xlabel="seconds to fit (log scale)", xmargin=0.18)
        axes.invert_yaxis()
    hardware = [described["cpu"], f"{described['threads']} threads", described["gpu"]]
    axes.set_title(", ".join(filter(None, hardware)), fontsize="medium")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path)
