"""Regenerate docs/api.md from the docstrings: `python docs/make_api.py`."""

import inspect
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gputrees
import gputrees.dask

PAGE = Path(__file__).with_name("api.md")
HEAD = """# API reference

Built from the docstrings by `python docs/make_api.py`. Parameters that are not described here mean
what they do in scikit-learn. Each estimator also has scikit-learn's `get_params` and `set_params`.
"""
SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)


def signature(name: str, function: Callable[..., Any]) -> str:
    """A call's names and defaults, without annotations or `self`."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def prose(item: object) -> str:
    """A docstring as Markdown: its sections become lists."""
    text, *sections = SECTION.split(inspect.getdoc(item) or "")
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        items = re.sub(r"^(\S.*?) : (.*)$", r"- `\1` (\2):", body, flags=re.MULTILINE)
        text += f"*{title}*\n\n{items}"
    return text.strip()


def members(kind: type) -> dict[str, Any]:
    """The public methods and properties that gputrees defines for a class."""
    found = {}
    for name in dir(kind):
        owner = next(base for base in kind.__mro__ if name in vars(base))
        member = getattr(kind, name)
        is_ours = owner.__module__.startswith("gputrees") and not name.startswith(("_", "set_"))
        if is_ours and (isinstance(member, property) or inspect.isfunction(member)):
            found[name] = member
    return found


def paragraphs() -> Iterator[str]:
    """The page, a paragraph at a time. A method is described once, for all classes that have it."""
    yield HEAD.strip()
    users: dict[tuple[str, str], list[str]] = {}
    for name in gputrees.__all__:
        item = getattr(gputrees, name)
        yield f"## {name}"
        yield f"`{signature(name, item)}`"
        yield prose(item)
        own = members(item) if inspect.isclass(item) else {}
        if own:
            yield "Has " + ", ".join(f"`{member}`" for member in own) + "."
        for member, value in own.items():
            call = member if isinstance(value, property) else signature(member, value)
            users.setdefault((call, prose(value)), []).append(name)
    yield "## gputrees.dask"
    yield prose(gputrees.dask)
    yield "Has " + ", ".join(f"`{name}`" for name in gputrees.dask.__all__) + "."
    yield "## Methods and properties"
    for (call, text), names in sorted(users.items()):
        yield f"### `{call}`"
        yield text
        yield f"On {', '.join(names)}."


def page() -> str:
    """The whole reference."""
    return "\n\n".join(paragraphs()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
