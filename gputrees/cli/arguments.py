"""What the command line takes."""

import argparse
import ast
import json
from contextlib import suppress
from typing import Any, NoReturn

from gputrees import __version__
from gputrees.backends import BACKEND_NAMES
from gputrees.cli.compare import WARM_UP_ROWS

_DESCRIPTION = """Fit trees to Parquet or CSV files, and use them. With no command, it trains the
same models on every backend of this machine, and compares them."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}. See `{self.prog} --help`.\n")


def parse(arguments: list[str] | None) -> argparse.Namespace:
    """The options. Its `command` is None for the comparison."""
    parser = _Parser(prog="gputrees", description=_DESCRIPTION)
    parser.add_argument("--version", action="version", version=f"gputrees {__version__}")
    parser.add_argument("--rows", type=int, default=100_000, help="rows of the comparison's data")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, summary: str, *, model: bool = False, data: bool = False) -> Any:
        add = commands.add_parser(name, help=summary, description=summary).add_argument
        if model:
            add("model", help="a file from `gputrees fit` or `save`")
        if data:
            add("data", nargs="+", help="Parquet or CSV files, or a glob of them")
            add("--csv", **_SETTINGS, help="an option for reading CSV, as in decimal=, or sep=';'")
        return add

    add = command("fit", "learn a column from the others, and save the model", data=True)
    add("--target", required=True, metavar="COLUMN", help="the column to predict")
    add("--output", required=True, metavar="FILE", help="where to save the model")
    add("--model", choices=("auto", "booster", "forest"), default="auto", help="default: auto")
    add("--task", choices=("classification", "regression"), help="default: judged by the target")
    add("--drop", **_COLUMNS, help="columns to leave out")
    add("--weight", metavar="COLUMN", help="a column of the rows' weights")
    add("--set", **_SETTINGS, help="a parameter of the estimator, as in effort=best")

    add = command("predict", "write a prediction for each row", model=True, data=True)
    add("--output", metavar="FILE", help="a CSV or .parquet file; default: standard output")
    add("--keep", **_COLUMNS, help="columns to copy to the output")

    add = command("evaluate", "score a model on rows with a known target", model=True, data=True)
    add("--target", required=True, metavar="COLUMN", help="the column of true values")

    add = command("export", "convert a model to ONNX or Treelite", model=True)
    add("output", help="a file whose name ends in .onnx or .treelite")
    add("--inputs", choices=("matrix", "columns"), default="matrix", help="as for `to_onnx`")

    add = command("compile", "fill the kernel cache, as a container's build may")
    add("--backend", choices=BACKEND_NAMES, help="default: every tuned one that can run here")

    options = parser.parse_args(arguments)
    if options.rows < WARM_UP_ROWS:
        parser.error(f"--rows must be at least {WARM_UP_ROWS}")
    return options


def _setting(text: str) -> tuple[str, Any]:
    """A name and its value, which is JSON, a Python literal, or else text. Nothing is run."""
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    for read in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError):
            return name, read(value)
    return name, value


_SETTINGS: dict[str, Any] = {
    "type": _setting,
    "action": "append",
    "default": [],
    "metavar": "NAME=VALUE",
}
_COLUMNS: dict[str, Any] = {"action": "extend", "nargs": "+", "default": [], "metavar": "COLUMN"}
