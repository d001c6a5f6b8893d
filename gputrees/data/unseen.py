"""The one warning that a table gets for categories that `fit` did not see."""

import warnings
from collections.abc import Sequence
from typing import Any

from gputrees.data.advice import STRAY_CELL
from gputrees.data.columns import Unseen
from gputrees.data.levels import as_number

_MARGIN = 5  # how many times the expected number of new categories may come with no warning


def warn_of_unseen(found: Sequence[Unseen]) -> None:
    """List the columns whose new categories are a surprise, if there are any."""
    phrases, of_digits = list[str](), []
    for unseen in found:
        _refuse_codes(unseen)
        strays = _stray_cells(unseen)
        if strays or not _are_expected(unseen):
            opening = f"Column {unseen.label} has categories that fit did not see"
            start = f"so has column {unseen.label}" if phrases else opening
            phrases.append(f"{start}, such as {(strays or unseen.values)[:3]}")
        if strays:
            of_digits.append(unseen.label)
    if not phrases:
        return
    fate = "the rarest" if found[0].column.keeps_new else "missing"
    message = f"{'; '.join(phrases)}; they count as {fate}."
    if of_digits:
        message += (
            f" In fit, {' and '.join(of_digits)} held only digits, as text, which may have been "
            f"meant as numbers. {STRAY_CELL}"
        )
    warnings.warn(message, UserWarning, stacklevel=2)


def _are_expected(unseen: Unseen) -> bool:
    share = unseen.column.new_share
    return share > 0 and len(unseen.values) <= _MARGIN * (share * unseen.n_cells + 1)


def _stray_cells(unseen: Unseen) -> list[Any]:
    """The values that are not numbers, in a column of text that had nothing but digits."""
    categories = unseen.column.categories
    if unseen.column.kind != "text" or not categories or not all(map(str.isdecimal, categories)):
        return []
    return [value for value in unseen.values if as_number(value) is None]


def _refuse_codes(unseen: Unseen) -> None:
    """Raise an error if a column of words has come back as the codes of its categories."""
    categories = unseen.column.categories
    if unseen.column.kind != "text" or not categories:
        return
    are_codes = all(
        isinstance(value, float) and value.is_integer() and 0 <= value <= len(categories)
        for value in unseen.values
    )
    if are_codes and all(as_number(level) is None for level in categories):
        raise ValueError(
            f"Column {unseen.label} held text in fit, such as {categories[0]!r}, but now holds "
            "numbers that look like the codes from `encode`, which are for the exports. Pass the "
            "table with its text."
        )
