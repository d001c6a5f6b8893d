"""Pictures of partial dependence."""

from typing import Any

import numpy as np

from gputrees.explain.display import MISSING, as_text
from gputrees.explain.plots import AS_TEXT, axes_or_new
from gputrees.explain.wording import printable

_MOST_TICKS = 25
_CURVE = {"color": "C0", "alpha": 0.15, "linewidth": 0.7}
_MEAN = {"color": "C1", "linewidth": 2.0}


def draw_dependence(
    grids: list[np.ndarray],
    names: list[str],
    average: np.ndarray | None,
    curves: np.ndarray | None,
    title: str,
    ax: Any,
) -> Any:
    """Draw one output's (*grid sizes) `average` and (rows, grid size) `curves`."""
    ax, title = axes_or_new(ax, height=4.0), printable(title)
    ax.set_xlabel(printable(names[0]), **AS_TEXT)
    ax.set_ylabel(printable(names[1]) if len(grids) == 2 else title, **AS_TEXT)
    if len(grids) == 2:
        picture = ax.imshow(np.transpose(np.asarray(average)), origin="lower", aspect="auto")
        ax.figure.colorbar(picture, ax=ax).set_label(title, **AS_TEXT)
        _name_places(ax.xaxis, grids[0], rotation=90)
        _name_places(ax.yaxis, grids[1])
    elif grids[0].dtype == object:
        _draw_levels(ax, grids[0], average, curves)
    else:
        _draw_line(ax, grids[0], average, curves)
    return ax


def _draw_levels(
    ax: Any, grid: np.ndarray, average: np.ndarray | None, curves: np.ndarray | None
) -> None:
    places = np.arange(len(grid))
    if curves is None:
        ax.bar(places, average)
    else:
        ax.plot(places, curves.T, **_CURVE)
        if average is not None:
            ax.plot(places, average, marker="o", **_MEAN)
    _name_places(ax.xaxis, grid, rotation=90 if len(grid) > 6 else 0)


def _draw_line(
    ax: Any, grid: np.ndarray, average: np.ndarray | None, curves: np.ndarray | None
) -> None:
    is_known = grid == grid
    if grid.dtype.kind == "m":
        grid = grid / np.timedelta64(1, "s")
        ax.set_xlabel(f"{ax.get_xlabel()}, in seconds", **AS_TEXT)
    if curves is not None:
        ax.plot(grid[is_known], curves[:, is_known].T, **_CURVE)
    if average is not None:
        ax.plot(grid[is_known], average[is_known], **_MEAN)
        if not is_known.all():
            ax.axhline(average[-1], color="0.4", linestyle="--", label=MISSING)
            ax.legend()
    if grid.dtype.kind == "M":
        ax.tick_params(axis="x", labelrotation=30)


def _name_places(axis: Any, grid: np.ndarray, **style: Any) -> None:
    """Label an axis that has a place for each value of the grid; the last one always."""
    if grid.dtype.kind == "f":
        grid = np.array([float(f"{value:.4g}") for value in grid])
    elif grid.dtype.kind == "M":
        grid = grid.astype("datetime64[m]")
    places = np.unique(np.linspace(0, len(grid) - 1, _MOST_TICKS).round().astype(int))
    axis.set_ticks(places, list(map(printable, as_text(grid[places]))), **AS_TEXT, **style)
