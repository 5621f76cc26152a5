"""Parsing of numbers as people and spreadsheets format them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cellkin._util.arrays import FloatArray
from cellkin._util.names import NameArray

_MISSING_TOKENS = ["", "-", "?", "na", "n/a", "#n/a", "nan", "<na>", "null", "none"]
_NUMBER_PATTERN = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
_SPACED_THOUSANDS_PATTERN = "[ \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]([0-9]{3})\\b"


class AmbiguousNumberError(ValueError):
    """The separator in ``texts[index]`` could be a decimal or a thousands separator."""

    def __init__(self, texts: NameArray, index: int) -> None:
        super().__init__(
            f"{texts[index].as_py()!r}, whose separator may be decimal or for thousands; "
            "save the file without thousands separators"
        )
        self.index = index


def parse_numbers(texts: NameArray, delimiter: str | None) -> tuple[FloatArray, NDArray[np.bool_]]:
    """Parse a column, with NaN for anything but a number. Also return which entries are missing tokens."""
    has_comma = pc.match_substring(texts, ",")
    if pc.any(has_comma).as_py():
        has_period = pc.any(pc.match_substring(texts, ".")).as_py()
        if has_period or (delimiter != ";" and _is_thousands_separator(texts, ",")):
            raise AmbiguousNumberError(texts, pc.index(has_comma, True).as_py())
        texts = pc.replace_substring(texts, ",", ".")
    elif delimiter == ";" and _is_thousands_separator(texts, "."):
        raise AmbiguousNumberError(texts, pc.index(pc.match_substring(texts, "."), True).as_py())
    try:
        values = texts.cast(pa.float64())
    except pa.ArrowInvalid:
        cleaned = pc.replace_substring(texts, "\N{MINUS SIGN}", "-")
        cleaned = pc.replace_substring_regex(cleaned, _SPACED_THOUSANDS_PATTERN, r"\1")
        values = pc.if_else(pc.match_substring_regex(cleaned, _NUMBER_PATTERN), cleaned, None).cast(
            pa.float64()
        )
    numbers = values.to_numpy(zero_copy_only=False)
    is_missing = np.isnan(numbers)
    unparsed = pc.utf8_lower(texts.filter(is_missing))
    is_missing[is_missing] = pc.is_in(unparsed, pa.array(_MISSING_TOKENS)).to_numpy(zero_copy_only=False)
    return numbers, is_missing


def _is_thousands_separator(texts: NameArray, separator: str) -> bool:
    """Return whether `separator` occurs, and only where a thousands separator could."""
    with_separator = texts.filter(pc.match_substring(texts, separator))
    pattern = rf"^[+-]?[1-9][0-9]{{0,2}}([{separator}][0-9]{{3}})+$"
    return bool(pc.all(pc.match_substring_regex(with_separator, pattern)).as_py())
