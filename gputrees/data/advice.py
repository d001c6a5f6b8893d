"""Noticing columns that a file's reader has probably misread, and saying what to do.

Text is only looked at here. The model still treats it as categories.
"""

import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence

import numpy as np

_MOST_ODD = 0.1  # the share of levels that may be something else in a column of numbers or dates
_FEW_LEVELS = 5  # this many numbers or dates outweigh one word, and three more each further word
_MOST_UNITS = 3
_NEARLY_ALL = 0.9
_MANY_LEVELS = 20
_FEW_CODES = 300  # this many repeated numbers are learnt about as well as categories
_MOST_CODES = 0.75  # for each cell
_LONG_CODE = 5  # digits
_GLANCE = 500  # how many levels, or rows, rule out most columns
_FEWEST_TERMS = 10  # fewer values than this can add up to another by chance

_CURRENCY = (
    r"(?:[A-Z]{0,2}[$¢£¥\u20a0-\u20c0฿]|kr\.?|R |zł|Kč|Ft|lei|Rs\.?|Rp|[円元원]|USD|EUR|GBP|CHF"
    r"|JPY|CNY|RMB|CAD|AUD|NZD|HKD|SGD|INR|KRW|SEK|NOK|DKK|PLN|CZK|HUF|RUB|TRY|BRL|MXN|ZAR|AED)"
)
_DIGITS = r"(?:\d{1,3}(?:[,.'\u2019_\s]\d{2,3})*[,.'\u2019_\s]\d{3}|\d+)"
_AMOUNT = rf"(?:{_DIGITS}(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?"
_SIGN = r"[-+−\u2013]?"
_NUMBER = re.compile(
    rf"""(?:b(?='))?[='"(\[]*{_SIGN}\s*{_CURRENCY}?\s*{_SIGN}{_AMOUNT}\s*(?:%|{_CURRENCY})?"""
    r"""[-)"'\]]?"""
)
#: A few of these, such as "<=50K" and ">50K", are the names of classes.
_ROUGH_NUMBER = re.compile(rf"(?:[<>]=?|[≤≥~≈])?\s*{_NUMBER.pattern}(?:[kKM]|bn)?[*†‡+]*")
_UNIT = r"/?[^\W\d][^\s\d]{0,7}(?: [^\s\d]{1,7})?|[ck]?m[23]|ft[23]|°\w?"
_WITH_UNIT = re.compile(rf"{_SIGN}{_CURRENCY}?{_AMOUNT}(\s*(?:{_UNIT}))")
_PADDED = re.compile(r"0\d+")

_MONTH = (
    r"(?:jan|ene|gen|f[eé][bv]|m[aä]r|a[bpv]r|ma[giy]|jui?[nl]|giu|lug|aug|ago|aoû|se[pt]"
    r"|o[cktu]t|nov|d[eéi][cz])[a-z]*\.?"
)
_CLOCK = r"\d+:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?(?: ?(?:[a-z]{1,4}|[-+]\d\d:?(?:\d\d)?)){0,2}"
_DAY = (
    r"\d{4}[-/._] ?\d\d?[-/._] ?\d\d?\.?|\d\d?[-/]\d\d?[-/]\d\d|\d\d?[-/. ] ?\d\d?[-/. ] ?\d{4}"
    r"|\d\d\.\d\d\.\d\d|(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d|\d{4}[年년] ?\d\d?[月월] ?\d\d?[日일]"
    rf"|(?:19|20)\d\d[- ]?(?:q[1-4]|w[0-5]\d)|q[1-4][- ](?:19|20)\d\d|\d\d?[- ]{_MONTH}"
    r"|(?:19|20)\d\d[-/](?:0\d|1[0-2])|(?:0?\d|1[0-2])[-/](?:19|20)\d\d"
    rf"|(?:\d\d?(?:st|nd|rd|th|\.)?[-/ ]?)?{_MONTH}[-/ ]?(?:\d\d?(?:st|nd|rd|th)?,? )?\d\d(?:\d\d)?"
    rf"|\d{{4}}[-/ ]{_MONTH}(?:[-/ ]\d\d?)?|{_MONTH} +\d\d? {_CLOCK} \d{{4}}"
)
_TIME_OF_DAY = (
    rf"(?:at )?(?:{_CLOCK}|\d{{6}}z?|\d\d?h(?:\d\d)?|\d\d\.\d\d\.[\d.]+(?: [ap]m)?)"
    r"(?:[ []*[a-z]+/[a-z_/]+]?)?"
)
_TIME = re.compile(
    rf"(?:[a-z]{{3,9}},? )?(?:{_DAY})(?:[t ,:]+{_TIME_OF_DAY})?|(?:\d+ days?,? )?{_CLOCK}",
    re.IGNORECASE,
)
#: What people, databases and spreadsheets write where they have no value.
_GAP_MARK = re.compile(
    r"[\W_]*|#.*|\\N|n\.?/?[adk]\.?|na[nt]|null|none|nil|missing|unknown|undefined|tb[acd]|-?inf"
    r"|not? [a-z ]+|don.?t know|pending|withheld|suppressed|err(?:or)?|blank|empty",
    re.IGNORECASE,
)
#: What a copy from a page, a terminal or a fixed-width file leaves around a word.
_DEBRIS = re.compile(
    r"\x1b\[[\d;]*m|</?[a-z]+ ?/?>|&nbsp;|^\*\*(?=\w)|(?<=\w{2})\*\*$|(?<=[^\W\d]{2})\.$"
    r"|[\s\x00-\x1f\xad\u200b\ufeff]+(?!\d)|^\s+"
)
_UNNAMED = re.compile(r"Unnamed: \d+")

_OR_MARK = "If they are categories, name the column in `categorical_features`."
STRAY_CELL = (
    "One stray cell in a file makes its reader leave a whole column of numbers as text. Name that "
    "cell in pandas' `na_values`, or convert with `pd.to_numeric(column, errors='coerce')`."
)


def warn_if_misread(label: str, levels: Sequence[str], n_values: int) -> None:
    """Give at most one warning for a column of `n_values` cells of text, with these levels."""
    doubt = (
        _as_times(levels)
        or _as_numbers(levels, n_values)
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


def warn_if_totals(matrix: np.ndarray, names: Sequence[str], features: Sequence[int]) -> None:
    """Warn if the last row holds the sum of one of these columns, as a spreadsheet's may."""
    first, last = matrix[: min(len(matrix) - 1, _GLANCE)], matrix[-1:][0].astype(np.float64)
    largest = np.fmax.reduce(abs(first.astype(np.float64)), initial=0.0)
    for feature in sorted(set(features) & set(np.flatnonzero(abs(last) / 2 > largest).tolist())):
        terms = np.nan_to_num(matrix[:-1, feature].astype(np.float64))
        with np.errstate(all="ignore"):
            is_sum = abs(terms.sum() / last[feature] - 1) < 1e-6
        if is_sum and np.count_nonzero(terms) >= _FEWEST_TERMS:
            warnings.warn(
                f"The last row of X looks like totals: in column {names[feature]!r} it is the sum "
                "of the rows above. Drop it from X and y, or read with pandas' `skipfooter=1`.",
                UserWarning,
                stacklevel=2,
            )
            return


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


def _as_numbers(levels: Sequence[str], n_values: int) -> str | None:
    numbers = _most_that_match(_NUMBER, levels)
    if not numbers and len(_most_that_match(_ROUGH_NUMBER, levels)) < _MANY_LEVELS:
        measures = _most_that_match(_WITH_UNIT, levels)
        units = {match[1] for match in map(_WITH_UNIT.fullmatch, measures) if match}
        # Seats and flats have several single letters, as in 12A and 12B.
        most_units = _MOST_UNITS if all(len(unit) > 1 for unit in units) else 1
        if len(units) > most_units or len(measures) < _MANY_LEVELS:
            return None
    if numbers and all(map(str.isdecimal, numbers)):
        if any(map(_PADDED.fullmatch, numbers)):
            return None
        if len(numbers) == len(levels):
            return None if _are_codes(numbers, n_values) else _as_whole_numbers(numbers)
    return (
        "looks like numbers, but it is text, so each value is a category of its own. "
        f"{how_to_read_numbers(levels)}"
    )


def _are_codes(digits: Sequence[str], n_values: int) -> bool:
    """Whether plain digits were kept as text on purpose. Codes have one width, and they repeat."""
    if len(digits) < _MANY_LEVELS or len(digits) <= min(_FEW_CODES, _MOST_CODES * n_values):
        return True
    width, *other_widths = set(map(len, digits))
    if other_widths or len(digits) > _MOST_CODES * n_values:
        return False
    # Small numbers can share a width too, but they leave few gaps between them.
    return width >= _LONG_CODE or 2 * len(digits) < int(max(digits)) - int(min(digits))


def _as_whole_numbers(digits: Sequence[str]) -> str:
    return (
        f"looks like numbers, such as {list(digits[:3])}, but it is text, so each value is a "
        f"category of its own. {STRAY_CELL}"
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
        is_bare = level.isascii() and level.isalnum()
        word = level if is_bare else _DEBRIS.sub("", unicodedata.normalize("NFKC", level))
        # Case tells short or generated codes apart, but not a few words.
        is_word = len(word) > 1 and len(levels) <= _GLANCE and word.isalpha()
        is_plain = is_word and (word.isupper() or word[1:].islower() or level.istitle())
        other = first_spelling.setdefault(word.lower() if is_plain else word, level)
        if other != level:
            return (
                "has values that differ only in spaces or case, in marks or in Unicode form, such "
                f"as {[other, level]!a}, and each is a category of its own. Make them alike with "
                "pandas' `str.strip`, `str.lower` or `str.normalize`."
            )
    return None


def _most_that_match(pattern: re.Pattern[str], levels: Sequence[str]) -> list[str]:
    """The levels that match, stripped, if two or more do and nearly all that are not gaps."""
    matching: list[str] = []
    for looked_at in (levels[:: len(levels) // _GLANCE + 1], levels):
        texts = [text for text in map(str.strip, looked_at) if not _GAP_MARK.fullmatch(text)]
        matching = list(filter(pattern.fullmatch, texts))
        n_odd = len(texts) - len(matching)
        has_few_words = len(matching) >= _FEW_LEVELS + 3 * (n_odd - 1) and n_odd == sum(
            not re.search(r"\d", text) for text in texts
        )
        if len(matching) < max(2, 0 if has_few_words else (1 - _MOST_ODD) * len(texts)):
            return []
    return matching
