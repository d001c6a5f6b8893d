"""The manual is true: its examples run, its links lead somewhere, and its reference is whole."""

import re
from pathlib import Path

import matplotlib
import pytest

import gputrees

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"(?<!<!-- needs a GPU -->\n)^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
EXAMPLES = {page.name: EXAMPLE.findall(page.read_text(encoding="utf-8")) for page in PAGES}


@pytest.mark.parametrize("page", [name for name, blocks in EXAMPLES.items() if blocks])
def test_examples_run(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(EXAMPLES[page]), page, "exec"), {})


def test_the_main_pages_have_examples():
    assert all(
        EXAMPLES[name]
        for name in ("README.md", "start.md", "guide.md", "recipes.md", "tour.md", "dask.md")
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_every_public_name():
    text = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/api/*.md"))
    assert set(re.findall(r"::: gputrees\.(\w+)", text)) == {*gputrees.__all__, "dask"}
