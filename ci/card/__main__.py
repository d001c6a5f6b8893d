"""Test and time the cuda backend on a card, in order of worth, and write one JSON file."""

import argparse
import json
import os
import subprocess
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from ci.card import ROOT
from ci.card.processes import Worker, run_command
from ci.card.steps import PEERS, Step, in_order_of_worth

_START_SECONDS = 120  # to import the libraries and open the card
_PATIENCE = 4  # a step may take this many times its guess, or one part in this many of the run


def arguments() -> argparse.ArgumentParser:
    """The command line."""
    parser = argparse.ArgumentParser(prog="ci/gpu", description=__doc__)
    add = parser.add_argument
    add("--seconds", type=float, default=240, help="the time for the whole run (default: 240)")
    add("--json", type=Path, default=ROOT / "build" / "gpu.json", help="default: build/gpu.json")
    add("--only", nargs="+", metavar="WORDS", help="the steps whose names hold any of these")
    add("--list", action="store_true", help="print the steps, and run none")
    add("--emulate", action="store_true", help="try the command itself: no card, and toy sizes")
    return parser


def commit() -> str | None:
    """The commit that is checked out, marked if files differ from it; None outside a clone."""
    command = "git", "describe", "--always", "--dirty", "--abbrev=12"
    with suppress(OSError, subprocess.CalledProcessError):
        return subprocess.run(
            command, cwd=ROOT, check=True, capture_output=True, text=True
        ).stdout.strip()
    return None


def run_step(step: Step, workers: dict[bool, Worker], limit: float, left: float) -> dict[str, Any]:
    """A step's entry in the file. It gets `limit` seconds, of the `left` that the run has."""
    entry, start = (
        {"name": step.name, **({"timing": step.timing} if step.timing else {})},
        time.time(),
    )
    if left < step.seconds:
        return {**entry, "status": "no time"}
    if step.timing:  # peers have a process of their own, because cuML changes CuPy's allocator
        worker = workers[step.timing["contender"] in PEERS]
        entry |= worker.run("time_workload", step.timing, min(limit, left))
    else:
        entry |= run_command(step.command, min(limit, left))
    if entry["status"] == "timed out" and left < limit:
        entry["status"] = "no time"
    return {**entry, "seconds": round(time.time() - start, 1)}


def compare_models(entry: dict[str, Any], earlier: list[dict[str, Any]]) -> None:
    """Fail a timing whose model is not the one that another backend, tuning or limit gave."""
    if fingerprint := entry.get("result", {}).get("fingerprint"):
        for other in earlier:
            is_alike = other.get("data") == entry["data"]
            is_alike = is_alike and other["timing"]["name"] == entry["timing"]["name"]
            if is_alike and other["result"]["fingerprint"] not in (None, fingerprint):
                entry |= {
                    "status": "failed",
                    "output": f"The model is not that of {other['name']}.",
                }


def summary(entry: dict[str, Any]) -> str:
    """A line for the terminal, and the output of a step that went wrong."""
    line = f"{entry['name']:<40} {entry['status']}"
    if "result" in entry:
        line += f", fit {entry['result']['fit_seconds']:.3f} s"
    is_wrong = entry["status"] in ("failed", "timed out")
    return f"{line}\n{entry.get('output', '')}" if is_wrong else line


def run(steps: list[Step], options: argparse.Namespace, workers: dict[bool, Worker]) -> int:
    """Run the steps, and return the exit status."""
    deadline = time.time() + options.seconds
    machine = workers[False].run("describe_machine", {}, _START_SECONDS)
    if machine.pop("status") != "passed":
        raise SystemExit(machine.get("output", "The card does not answer.").splitlines()[-1])
    entries: list[dict[str, Any]] = []
    document = {"emulated": options.emulate, "commit": commit(), "machine": machine}
    options.json.parent.mkdir(parents=True, exist_ok=True)
    for step in steps:
        limit = max(step.seconds * _PATIENCE, options.seconds / _PATIENCE)
        entry = run_step(step, workers, limit, deadline - time.time())
        compare_models(entry, entries)
        entries.append(entry)
        options.json.write_text(json.dumps({**document, "steps": entries}, indent=1), "utf-8")
        print(summary(entry))
    counts = Counter(entry["status"] for entry in entries)
    print(", ".join(f"{status}: {count}" for status, count in counts.items()), f"in {options.json}")
    return int(bool(counts["failed"] or counts["timed out"] or not counts["passed"]))


def main() -> None:
    """Exit with 1 if any step fails or hangs, or if none passes."""
    parser = arguments()
    options = parser.parse_args()
    wanted = options.only or [""]
    steps = [step for step in in_order_of_worth() if any(words in step.name for words in wanted)]
    if not steps:
        parser.error("--only matches no step; --list prints them")
    if options.list:
        print(*(f"{step.name:<40} about {step.seconds:.0f} s" for step in steps), sep="\n")
        return
    if options.emulate:
        steps = [step for step in steps if not step.name.startswith("sanitizer")]
    os.environ["GPUTREES_TEST_GPU"] = "0" if options.emulate else "1"
    workers: dict[bool, Worker] = defaultdict(Worker)
    try:
        raise SystemExit(run(steps, options, workers))
    finally:
        for worker in workers.values():
            worker.stop()


if __name__ == "__main__":
    main()
