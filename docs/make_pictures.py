"""Regenerate docs/pictures by running the code on the pages: `python docs/make_pictures.py`."""

import contextlib
import re
from pathlib import Path

import matplotlib
import numpy as np

DOCS = Path(__file__).resolve().parent
PAGES = ("start.md", "guide.md", "explain.md", "tour.md")
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)

if __name__ == "__main__":
    matplotlib.use("agg")
    matplotlib.rcParams.update({"savefig.dpi": 110, "savefig.bbox": "tight"})
    np.random.seed(0)  # noqa: NPY002 (shap jitters its dots with the global generator)
    with contextlib.chdir(DOCS / "pictures"):
        for page in PAGES:
            blocks = PYTHON_BLOCK.findall((DOCS / page).read_text(encoding="utf-8"))
            exec(compile("\n".join(blocks), page, "exec"), {})
        for model_file in Path().glob("*.gputrees"):
            model_file.unlink()
