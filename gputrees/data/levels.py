"""Finding the category that a value stands for, whatever type its batch gave it.

A CSV reader guesses each file's types anew, so the code 7 may arrive as 7, 7.0, "7" or "07".
"""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

_INTEGER = re.compile(r"[+-]?[0-9]{1,400}")
_REAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_INTERVAL = re.compile(r"([(\[])(-?[0-9]+)(?:\.0)?, (-?[0-9]+)(?:\.0)?([)\]])")
_FLAGS = {"true": True, "false": False}

_MANY_LEVELS = 20
_FEW_REPEATS = 5  # with no more cells than this for a category, the categories are like IDs
_LONG_TAIL = 0.02  # the share of the categories that are in just one cell
_FEWEST_LONE = 3


class Levels:
    """A column's categories, all of them text or all numbers, ready to be looked up."""

    def __init__(self, categories: Sequence[Any], *, are_float32: bool) -> None:
        self._categories, self._are_float32 = categories, are_float32
        self._exact = {category: code for code, category in enumerate(categories)}
        self._by_precision: dict[Any, dict[Any, list[int]]] = {}

    def __len__(self) -> int:
        return len(self._categories)

    def exact_code(self, value: Any) -> int | None:
        """The code of the category that is this very value, in this very type, if there is one."""
        code = self._exact.get(value)
        return code if code is not None and type(value) is type(self._categories[code]) else None

    def code(self, value: Any, label: str, *, is_float32: bool = False) -> float:
        """The code of a text or a number, or NaN if it is new. Two answers are an error."""
        if not is_float32 and (code := self.exact_code(value)) is not None:
            return code
        found = self._matches(value, is_float32 or isinstance(value, np.float32))
        if len(found) > 1:
            levels = [self._categories[code] for code in found[:3]]
            raise ValueError(
                f"Column {label} holds {value!r}, which could be any of the categories {levels}. "
                "Read the column with the type that it had in fit."
            )
        return found[0] if found else math.nan

    def _matches(self, value: Any, is_float32: bool) -> list[int]:
        if isinstance(value, str) and isinstance(self._categories[0], str):
            # Whole numbers gain ".0" when they pass through floats. Other spellings are codes.
            stem = value.removesuffix(".0")
            spellings = [value, stem, f"{stem}.0"] if _INTEGER.fullmatch(stem) else [value]
            if ends := _INTERVAL.fullmatch(value):  # and so do the ends of pandas' intervals
                spellings += [ends.expand(r"\1\2, \3\4"), ends.expand(r"\1\2.0, \3.0\4")]
            return [self._exact[each] for each in spellings if each in self._exact][:1]
        number = as_number(value)
        if number is None:
            return []
        if is_float32 or self._are_float32:
            return self._equal_in(np.float32, number)
        if not isinstance(number, float) and not isinstance(self._categories[-1], float):
            return self._equal_in(None, number)
        found = self._equal_in(np.float64, number)
        was_float32 = not found and number % 1 and _rounded(number, np.float32) == number
        return self._equal_in(np.float32, number) if was_float32 else found

    def _equal_in(self, precision: Any, number: Any) -> list[int]:
        """The categories that equal `number` once both are rounded to a float type, if any."""
        if precision not in self._by_precision:
            table: dict[Any, list[int]] = {}
            for code, level in enumerate(map(as_number, self._categories)):
                if level is not None:
                    table.setdefault(_rounded(level, precision), []).append(code)
            self._by_precision[precision] = table
        found = self._by_precision[precision].get(_rounded(number, precision), [])
        is_flag = isinstance(number, bool)  # True equals 1, but a column may have both
        alike = [c for c in found if isinstance(as_number(self._categories[c]), bool) == is_flag]
        return alike or found


def expected_share(counts: np.ndarray, n_cells: int) -> float:
    """The share of later cells that will be new, from how often each category came up.

    Good's estimate is the share of the cells that are alone in their category. It is zero here for
    a column that seems to have shown all that it has.
    """
    n_levels, n_lone = len(counts), int((counts == 1).sum())
    if n_levels < _MANY_LEVELS:
        return 0.0
    if n_cells <= _FEW_REPEATS * n_levels:
        return n_levels / n_cells
    return n_lone / n_cells if n_lone >= max(_LONG_TAIL * n_levels, _FEWEST_LONE) else 0.0


def as_number(value: Any) -> Any:
    """A Python flag, integer or float for a number or its plain spelling; None for other text."""
    if isinstance(value, str):
        text = value.strip()
        if _INTEGER.fullmatch(text):
            return int(text)
        return float(text) if _REAL.fullmatch(text) else _FLAGS.get(text.lower())
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, int | float):
        return value
    return int(value) if math.isfinite(value) and value == int(value) else float(value)


def as_text(number: Any) -> str:
    """How a file would have spelled a number."""
    number = as_number(number)
    return str(int(number) if isinstance(number, float) and number.is_integer() else number)


def text_levels(values: Iterable[Any]) -> tuple[str, ...]:
    """The sorted categories of some text. A number among it joins the text that spells it."""
    distinct = set(values)
    texts = {value for value in distinct if isinstance(value, str)}
    if len(texts) < len(distinct):
        spelled = set(map(as_number, texts))
        texts |= {as_text(each) for each in distinct - texts if as_number(each) not in spelled}
    return tuple(sorted(map(str, texts)))


def _rounded(number: Any, precision: Any) -> Any:
    if precision is None or not abs(number) <= float(np.finfo(precision).max):
        return number
    return float(precision(number))
