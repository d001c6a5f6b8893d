"""Docstrings that describe every parameter and attribute, from one text for each."""

import inspect
import textwrap
import tomllib
from importlib.resources import files
from typing import TypeVar

Kind = TypeVar("Kind", bound=type)

_TABLES = tomllib.loads(files("gputrees").joinpath("glossary.toml").read_text(encoding="utf-8"))
_WIDTH = 88


def documented(kind: Kind) -> Kind:
    """Add "Parameters" and "Attributes" to an estimator's docstring, from `glossary.toml`."""
    entries = {name: entry for name, entry in _TABLES["properties"].items() if hasattr(kind, name)}
    for ancestor in reversed(kind.__mro__):
        entries |= _TABLES.get(ancestor.__name__, {})
    entries = {name: entry for name, entry in entries.items() if entry}
    parameters = [
        _entry(name, entries[name], f", default={parameter.default!r}")
        for name, parameter in inspect.signature(kind).parameters.items()
    ]
    attributes = [_entry(name, entries[name]) for name in sorted(entries) if name.endswith("_")]
    summary = inspect.cleandoc(kind.__doc__ or "")
    kind.__doc__ = "\n\n".join(
        [summary, _section("Parameters", parameters), _section("Attributes", attributes)]
    )
    return kind


def _entry(name: str, entry: list[str], default: str = "") -> str:
    form, meaning = entry
    text = textwrap.indent(textwrap.fill(" ".join(meaning.split()), _WIDTH), "    ")
    return f"{name} : {form}{default}\n{text}"


def _section(title: str, entries: list[str]) -> str:
    return "\n".join([title, "-" * len(title), *entries])
