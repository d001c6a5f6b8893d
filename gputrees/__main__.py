"""The `gputrees` command: it runs a subcommand, and keeps each error and warning to one line."""

import os
import re
import sys
import warnings
from typing import Any

from gputrees.cli import use
from gputrees.cli.arguments import parse
from gputrees.cli.compare import compare_backends
from gputrees.cli.compile import compile_kernels
from gputrees.cli.fit import fit

_COMMANDS = {
    "fit": fit,
    "predict": use.predict,
    "evaluate": use.evaluate,
    "export": use.export,
    "compile": compile_kernels,
}
_CSV_OPTION = re.compile(r"`(na_values|encoding|skiprows|sep|(date|timestamp)_format)\b")
_INTERRUPTED = 130


def main(arguments: list[str] | None = None) -> int:
    """Returns the exit status."""
    options = parse(arguments)
    if options.command is None:
        return 0 if compare_backends(options.rows) else 1
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            _COMMANDS[options.command](options)
    except KeyboardInterrupt:
        _report("error", "Interrupted.")
        return _INTERRUPTED
    except Exception as error:
        if isinstance(error, BrokenPipeError):  # the reader, such as `head`, has had enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        else:
            _report("error", str(error) or type(error).__name__)
        return 1
    return 0


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    _report("warning", str(message))


def _report(level: str, message: str) -> None:
    if _CSV_OPTION.search(message):
        message += " Here, a CSV option is given as --csv NAME=VALUE."
    print(f"gputrees: {level}:", *message.split(), file=sys.stderr)


if __name__ == "__main__":
    raise SystemExit(main())
