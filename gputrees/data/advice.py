"""Noticing columns that a file's reader has probably misread, and saying what to do.

Text is only looked at here. The model still treats it as categories.
"""

import re
import warnings
from collections.abc import Iterable, Sequence

_MOST_ODD = 0.1  # the share of levels that may be something else in a column of numbers or dates
_FEW_LEVELS = 5  # this many numbers or dates outweigh one word
_NEARLY_ALL = 0.9
_MANY_LEVELS = 20
_GLANCE = 500  # how many levels rule out most columns

_CURRENCY = (
    r"(?:[A-Z]{0,2}[$¢£¥\u20a0-\u20c0฿]|kr\.?|zł|Kč|Ft|lei|Rs\.?|Rp|[円元원]|USD|EUR|GBP|CHF|JPY"
    r"|CNY|RMB|CAD|AUD|NZD|HKD|SGD|INR|KRW|SEK|NOK|DKK|PLN|CZK|HUF|RUB|TRY|BRL|MXN|ZAR|AED)"
)
_DIGITS = r"(?:\d{1,3}(?:[,.'\u2019_\s]\d{2,3})*[,.'\u2019_\s]\d{3}|\d+)"
_AMOUNT = rf"(?:{_DIGITS}(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?"
_SIGN = r"[-+−\u2013]?"
_NUMBER = re.compile(
    rf"""[='"(]*{_SIGN}\s*{_CURRENCY}?\s*{_SIGN}{_AMOUNT}\s*(?:%|{_CURRENCY})?[-)"]?"""
)
#: A few of these, such as "<=50K" and ">50K", are the names of classes.
_ROUGH_NUMBER = re.compile(rf"(?:[<>]=?|[≤≥~≈])?\s*{_NUMBER.pattern}(?:[kKM]|bn)?[*†‡]*")
_WITH_UNIT = re.compile(rf"{_SIGN}{_AMOUNT}\s*([^\W\d][^\s\d]{{0,7}}|°\w?)")
_PADDED = re.compile(r"0\d+")

_MONTH = (
    r"(?:jan|ene|gen|f[eé][bv]|m[aä]r|a[bpv]r|ma[giy]|jui?[nl]|giu|lug|aug|ago|aoû|se[pt]"
    r"|o[cktu]t|nov|d[eéi][cz])[a-z]*\.?"
)
_CLOCK = r"\d+:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)? ?(?:[a-z]{1,4}|[-+]\d\d:?(?:\d\d)?)?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d|\d\d?[-/.] ?\d\d?[-/.] ?\d{4}"
    r"|\d\d\.\d\d\.\d\d|\d{8}(?=t\d)|\d{4}年\d\d?月\d\d?日"
    r"|(?:19|20)\d\d[-/](?:0\d|1[0-2])|(?:0?\d|1[0-2])[-/](?:19|20)\d\d"
    rf"|(?:\d\d?(?:st|nd|rd|th|\.)?[-/ ]?)?{_MONTH}[-/ ]?(?:\d\d?(?:st|nd|rd|th)?,? )?\d\d(?:\d\d)?"
    rf"|\d{{4}}[-/ ]{_MONTH}(?:[-/ ]\d\d?)?|{_MONTH} +\d\d? {_CLOCK} \d{{4}}"
)
_TIME_OF_DAY = rf"(?:{_CLOCK}|\d{{6}}z?|\d\d\.\d\d\.[\d.]+(?: [ap]m)?)(?:[ []*[a-z]+/[a-z_/]+]?)?"
_TIME = re.compile(
    rf"(?:[a-z]{{3,9}},? )?(?:{_DAY})(?:[t ,:]+{_TIME_OF_DAY})?|(?:\d+ days?,? )?{_CLOCK}",
    re.IGNORECASE,
)
#: What people, databases and spreadsheets write where they have no value.
_GAP_MARK = re.compile(
    r"[\W_]*|#.*|\\N|n\.?/?[ad]\.?|na[nt]|null|none|nil|missing|unknown|undefined|tbd|-?inf",
    re.IGNORECASE,
)
_UNNAMED = re.compile(r"Unnamed: \d+")

_OR_MARK = "If they are categories, name the column in `categorical_features`."


def warn_if_misread(label: str, levels: Sequence[str], n_values: int) -> None:
    """Give at most one warning for a column of `n_values` cells of text, with these levels."""
    doubt = (
        _as_times(levels)
        or _as_numbers(levels)
        or _as_identifiers(levels, n_values)
        or _as_respellings(levels)
    )
    if doubt:
        warnings.warn(f"Column {label} {doubt} {_OR_MARK}", UserWarning, stacklevel=2)


def warn_if_header_misread(names: Sequence[str]) -> None:
    """Warn of names that show a wrong separator, a title above the header or a saved index."""
    if len(names) == 1 and re.search(r"[;\t|]", names[0]):
        message = (
            f"X has the one column {names[0]!r}, which looks like several. "
            "Give the file's reader its separator, as in pandas' `sep=';'`."
        )
    elif unnamed := list(filter(_UNNAMED.fullmatch, names)):
        message = (
            f"The columns {unnamed[:3]} had no name in their file. If one is a saved index, drop "
            "it or read with `index_col=0`; if the header is further down, use `skiprows`."
        )
    else:
        return
    warnings.warn(message, UserWarning, stacklevel=2)


def how_to_read_numbers(texts: Iterable[str]) -> str:
    """Which of some cells keep a reader from seeing numbers, and the options that cure it."""
    texts = list(dict.fromkeys(texts))
    odd = [text for text in texts if not _NUMBER.fullmatch(text.strip())]
    dressed = [text for text in texts if not re.fullmatch(r"-?\d*\.?\d+", text)]
    return (
        f"It has cells such as {list(map(str, odd or dressed or texts))[:3]}. Use the reader's "
        "options, such as pandas' `na_values`, `decimal` and `thousands`, or remove the signs and "
        "convert with `pd.to_numeric`."
    )


def _as_numbers(levels: Sequence[str]) -> str | None:
    numbers = _most_that_match(_NUMBER, levels)
    if not numbers and len(_most_that_match(_ROUGH_NUMBER, levels)) < _MANY_LEVELS:
        measures = _most_that_match(_WITH_UNIT, levels)
        units = {match[1] for match in map(_WITH_UNIT.fullmatch, measures) if match}
        if len(units) > 1 or len(measures) < _MANY_LEVELS:
            return None
    # Any reader takes plain digits for numbers, so those were kept as text on purpose.
    are_codes = len(numbers) == len(levels) or any(map(_PADDED.fullmatch, numbers))
    if numbers and are_codes and all(map(str.isdigit, numbers)):
        return None
    return (
        "looks like numbers, but it is text, so each value is a category of its own. "
        f"{how_to_read_numbers(levels)}"
    )


def _as_times(levels: Sequence[str]) -> str | None:
    times = _most_that_match(_TIME, levels)
    if not times:
        return None
    odd = [level for level in levels if not _TIME.fullmatch(level.strip())]
    beside = f", beside odd cells such as {odd[:3]}" if odd else ""
    return (
        f"looks like dates or times, such as {times[:2]}{beside}, but it is text, so each value is "
        "a category of its own. Use the reader's options, such as pandas' `parse_dates` and "
        "`date_format`, or convert with `pd.to_datetime` or `pd.to_timedelta`."
    )


def _as_identifiers(levels: Sequence[str], n_values: int) -> str | None:
    if len(levels) < max(_MANY_LEVELS, _NEARLY_ALL * n_values):
        return None
    return (
        f"has {len(levels):,} different values in {n_values:,} cells, such as {list(levels[:3])}. "
        "Trees can learn nothing from an identifier or free text that holds for new rows, so "
        "drop the column."
    )


def _as_respellings(levels: Sequence[str]) -> str | None:
    first_spelling: dict[str, str] = {}
    for level in levels:
        word = level.strip()
        # Case tells short or generated codes apart, but not a few words.
        is_word = len(word) > 1 and len(levels) <= _GLANCE and word.replace(" ", "").isalpha()
        is_plain = is_word and (word.islower() or word.isupper() or word.istitle())
        other = first_spelling.setdefault(word.lower() if is_plain else word, level)
        if other != level:
            return (
                f"has values that differ only in spaces or case, such as {[other, level]}, and "
                "each is a category of its own. Make them alike with `str.strip` or `str.lower`."
            )
    return None


def _most_that_match(pattern: re.Pattern[str], levels: Sequence[str]) -> list[str]:
    """The levels that match, stripped, if two or more do and nearly all that are not gaps."""
    matching: list[str] = []
    for looked_at in (levels[:: len(levels) // _GLANCE + 1], levels):
        texts = [text for text in map(str.strip, looked_at) if not _GAP_MARK.fullmatch(text)]
        matching = list(filter(pattern.fullmatch, texts))
        has_one_word = len(matching) == len(texts) - 1 >= _FEW_LEVELS and any(
            not re.search(r"\d", text) for text in texts
        )
        if len(matching) < max(2, (1 - _MOST_ODD) * len(texts)) and not has_one_word:
            return []
    return matching
