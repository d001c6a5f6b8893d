"""Compare gputrees' backends with each other and with every peer that is installed."""

import argparse
import json
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import joblib

from benchmarks import after_growth, report
from benchmarks.contenders import CONTENDERS, PEERS, is_installed, offers
from benchmarks.datasets import Dataset, read_file
from benchmarks.measure import Effort, Result, measure
from benchmarks.workloads import GROUPS, WORKLOADS, Workload


def arguments() -> argparse.ArgumentParser:
    """The command line."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add(
        "data",
        nargs="*",
        help=f"Parquet or CSV files, or: {', '.join([*GROUPS, *WORKLOADS])} (default: cpu)",
    )
    add("--contenders", nargs="+", choices=CONTENDERS, help="default: all installed but numpy")
    add("--sweep", nargs="+", type=int, metavar="ROWS", help="run one workload at these sizes")
    add("--trees", type=int, help="instead of the workload's number, or of 100 for a file")
    add("--threads", type=int, default=joblib.cpu_count())
    add("--repeats", type=int, default=5, help="fits to take the median of; slow ones run once")
    add("--peer-repeats", type=int, metavar="N", help="instead of --repeats, for other libraries")
    add(
        "--peer-rounds",
        type=int,
        metavar="N",
        help="scikit-learn boosts only this many rounds, and its time is scaled up",
    )
    add(
        "--after-growth",
        action="store_true",
        help="also time importances, out-of-bag scores and pruning, as shares of a fit",
    )
    add("--target", default="target", help="a file's column to predict")
    add("--task", choices=("classification", "regression"), help="default: judged by the target")
    add("--json", type=Path, help="write the results here")
    add("--chart", type=Path, help="draw the fit times here, as PNG or SVG")
    return parser


def cases(names: list[str], options: argparse.Namespace) -> Iterator[tuple[str, Workload, Dataset]]:
    """Each data set in turn, made only when it is its turn."""
    for name in names:
        if name not in WORKLOADS:
            data = Dataset.from_frame(read_file(Path(name)), options.target, options.task, seed=0)
            rows, features = data.X_train.shape
            yield Path(name).name, Workload(rows, features, data.classes), data
            continue
        for rows in options.sweep or [WORKLOADS[name].rows]:
            workload = replace(WORKLOADS[name], rows=rows)
            yield (
                f"{name}, {rows:,}" if options.sweep else name,
                workload,
                Dataset.synthetic(workload),
            )


def compare(
    name: str, workload: Workload, data: Dataset, options: argparse.Namespace
) -> list[Result]:
    """Every contender's result on one data set."""
    workload = replace(workload, trees=options.trees or workload.trees)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data")
        joblib.dump(data, path)
        return [
            measure(name, workload, path, contender, effort(contender, workload, options))
            for contender in options.contenders
            if offers(contender, workload)
        ]


def effort(contender: str, workload: Workload, options: argparse.Namespace) -> Effort:
    """What the options allow this contender."""
    repeats = options.peer_repeats if contender in PEERS else None
    boosts_slowly = contender == report.BASELINE and workload.family == "AdaBoost"
    most_trees = options.peer_rounds if boosts_slowly else None
    return Effort(options.threads, repeats or options.repeats, most_trees)


def save(results: list[Result], machine: dict[str, Any], options: argparse.Namespace) -> None:
    """Write the JSON and the chart, if they are asked for."""
    if options.json:
        document = {"machine": machine, "results": list(map(asdict, results))}
        options.json.write_text(json.dumps(document, indent=2), encoding="utf-8")
    if options.chart:
        report.chart(results, machine, options.chart, sweep=bool(options.sweep))


def main() -> None:
    """Print a Markdown table, and write the JSON and the chart if they are asked for."""
    parser = arguments()
    options = parser.parse_args()
    data = options.data or ([] if options.after_growth else ["cpu"])
    names = [name for given in data for name in GROUPS.get(given, [given])]
    if unknown := [name for name in names if name not in WORKLOADS and not Path(name).exists()]:
        parser.error(f"neither a workload nor a file: {', '.join(unknown)}")
    if options.sweep and (len(names) != 1 or names[0] not in WORKLOADS):
        parser.error("--sweep takes one named workload")
    counts = options.threads, options.repeats, options.peer_repeats, options.peer_rounds
    if min(count for count in counts if count is not None) < 1:
        parser.error("threads, repeats and rounds must be at least 1")
    for path in filter(None, (options.json, options.chart)):
        if not path.parent.is_dir():
            parser.error(f"cannot write {path}: there is no folder {path.parent}")
    installed = list(filter(is_installed, CONTENDERS))
    options.contenders = options.contenders or [name for name in installed if name != "numpy"]
    if absent := [name for name in options.contenders if name not in installed]:
        parser.error(f"cannot run here: {', '.join(absent)}")

    machine = report.machine(options.threads)
    print(", ".join(f"{key} {value}" for key, value in machine.items()), end="\n\n")
    if names:
        print(report.TABLE_HEAD, flush=True)
    results = []
    try:
        for case in cases(names, options):
            found = compare(*case, options)
            print(report.table_rows(found), flush=True)
            results += found
            save(results, machine, options)  # each time, in case a later workload fails
    except ValueError as error:
        parser.exit(1, f"error: {error}\n")
    if leads := report.lead_over_boosters(results):
        print("", *leads, sep="\n")
    if options.sweep:
        print(f"\n{report.crossover(results)}")
    if options.after_growth:
        workload = replace(
            after_growth.WORKLOAD, trees=options.trees or after_growth.WORKLOAD.trees
        )
        shares = {
            backend: after_growth.shares(workload, backend, options.threads, options.repeats)
            for backend in options.contenders
            if backend not in PEERS
        }
        print(f"\n{workload}\n\n{after_growth.table(shares)}")


if __name__ == "__main__":
    main()
