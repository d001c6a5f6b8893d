"""Rewrite the GPU tables and picture in the docs from the file that `ci/gpu` wrote."""

import argparse
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks import report
from benchmarks.measure import Result
from ci.card import ROOT
from ci.card.steps import PEERS

PAGE, PICTURE = "cuda.md", "pictures/gpu.png"
_OPENING, _CLOSING = "<!-- ci/gpu-docs writes from here -->", "<!-- to here -->"
_SECTION = re.compile(f"{_OPENING}.*{_CLOSING}", re.DOTALL)
_STAGES_SHOWN = 5

Entry = dict[str, Any]


def publish(document: dict[str, Any], docs: Path) -> None:
    """Write the section and the picture, or raise a `ValueError` that says why not."""
    if document["emulated"]:
        raise ValueError("these figures come from the emulator, and say nothing about a card")
    # Another library's failure says nothing against our figures, and leaves its own cell empty.
    ours = [entry for entry in document["steps"] if _kind(entry) != "peer"]
    if failed := [entry["name"] for entry in ours if entry["status"] == "failed"]:
        raise ValueError(f"these steps failed: {'; '.join(failed)}")
    if not _passed(document, "equality") or not (timings := _passed(document, "time")):
        raise ValueError('the file needs the step "equality" and at least one "time" step')
    page = (docs / PAGE).read_text(encoding="utf-8")
    if not _SECTION.search(page):
        raise ValueError(f"{docs / PAGE} lacks the lines {_OPENING} and {_CLOSING}")

    results = [_result(entry) for entry in timings + _passed(document, "peer")]
    report.chart(results, document["machine"], docs / PICTURE, sweep=False)
    section = "\n\n".join([_OPENING, *_paragraphs(document), _CLOSING])
    (docs / PAGE).write_text(_SECTION.sub(lambda _: section, page), encoding="utf-8")


def _paragraphs(document: dict[str, Any]) -> Iterable[str]:
    machine, timings = document["machine"], _passed(document, "time")
    checks = [entry["name"] for entry in _passed(document, "equality", "tests", "sanitizer")]
    source = f"at commit {document['commit']}" if document["commit"] else "outside a clone"
    yield (
        f"`ci/gpu` measured these {source}, on {machine['gpu']} (driver "
        f"{machine['driver']}) with {machine['threads']} threads of {machine['cpu']}. A fit runs "
        f"from a host array to a usable model. These checks passed: {', '.join(checks)}."
    )
    yield f"![Fit times on {machine['gpu']}]({PICTURE})"
    yield _fits(timings, _passed(document, "peer"))
    yield _table(["Workload", "Largest stages, ms"], map(_stages, timings))
    if variants := _passed(document, "variant", "limit"):
        usual = {entry["timing"]["name"]: report.fit_time(_result(entry)) for entry in timings}
        rows = (
            [each["name"], report.fit_time(_result(each)), usual.get(each["timing"]["name"], "")]
            for each in variants
        )
        yield _table(["Step", "Fit, s", "With the defaults, s"], rows)
    sweep = [_result(entry) for entry in _passed(document, "crossover")]
    paired = [each for each in sweep if sum(other.rows == each.rows for other in sweep) > 1]
    if paired:
        yield report.crossover(paired)


def _fits(timings: list[Entry], by_peers: list[Entry]) -> str:
    times = {
        (each.workload, each.contender): report.fit_time(each) for each in map(_result, by_peers)
    }
    peers = [peer for peer in PEERS if any(peer == contender for _, contender in times)]
    rows = (
        [
            f"`{result.workload}`: {entry['data']}",
            report.fit_time(result),
            f"{result.predict_again_seconds:.3f}",
            *(times.get((result.workload, peer), "") for peer in peers),
        ]
        for entry, result in zip(timings, map(_result, timings), strict=True)
    )
    return _table(["Workload", "Fit, s", "Predict, s", *(f"{peer} fit, s" for peer in peers)], rows)


def _stages(entry: Entry) -> list[str]:
    largest = sorted(entry["stages"].items(), key=lambda stage: -stage[1])[:_STAGES_SHOWN]
    listed = ", ".join(f"`{stage}` {seconds * 1e3:.1f}" for stage, seconds in largest)
    return [f"`{entry['timing']['name']}`", listed]


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def _passed(document: dict[str, Any], *kinds: str) -> list[Entry]:
    """The steps that passed, among those whose names start with one of these words."""
    passed = (entry for entry in document["steps"] if entry["status"] == "passed")
    return [entry for entry in passed if _kind(entry) in kinds]


def _kind(entry: Entry) -> str:
    return entry["name"].split()[0]


def _result(entry: Entry) -> Result:
    return Result(**entry["result"])


def main() -> None:
    """Exit with 1, and change nothing, if the figures cannot be published."""
    parser = argparse.ArgumentParser(prog="ci/gpu-docs", description=__doc__)
    parser.add_argument("json", type=Path, nargs="?", default=ROOT / "build" / "gpu.json")
    try:
        publish(json.loads(parser.parse_args().json.read_text("utf-8")), ROOT / "docs")
    except (OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
