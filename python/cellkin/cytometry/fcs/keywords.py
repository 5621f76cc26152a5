"""The keyword-value pairs of a TEXT segment."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping

from cellkin._util.formatting import format_argument
from cellkin._util.text import detect_encoding
from cellkin.errors import InputError

PADDING_BYTES = b" \0\r\n"
# The keywords that affect decoding. They restore the key-value order after an unescaped delimiter.
_STRUCTURAL_KEYWORD = re.compile(
    rb"\s*(\$(P\d+([BEGNRSV]|DATATYPE)|(BEGIN|END)(DATA|STEXT)|BYTEORD|DATATYPE|MODE|NEXTDATA|PAR|TOT|TIMESTEP)"
    rb"|\$?SPILL(OVER)?)\s*",
    re.IGNORECASE,
)
_STRUCTURAL_VALUE = re.compile(rb"\0" + _STRUCTURAL_KEYWORD.pattern, re.IGNORECASE)
_WHITESPACE = PADDING_BYTES + b"\t"


class Keywords(Mapping[str, str]):
    """Keywords by upper-case name, with numeric accessors whose errors name the file and the keyword."""

    def __init__(self, values: Mapping[str, str], location: str) -> None:
        self._values = values
        self.location = location

    def __getitem__(self, name: str) -> str:
        return self._values[name.upper()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def require(self, name: str) -> str:
        if not (value := self.get(name)):
            raise InputError(f"{self.location} lacks the required FCS keyword {name}; export it again")
        return value

    def parse_float(self, name: str, default: float | None = None) -> float:
        """Return a finite, nonnegative number. The keyword is required unless there is a `default`."""
        if default is not None and not self.get(name):
            return default
        # Software that follows the computer's locale writes a decimal comma.
        number = parse_number(self.require(name).replace(",", "."))
        if number is None or number < 0:
            raise self.build_value_error(name, "a nonnegative number")
        return number

    def parse_integer(self, name: str, default: int | None = None) -> int:
        number = self.parse_float(name, default)
        if number != int(number) or "," in self.get(name, ""):
            raise self.build_value_error(name, "an integer")
        return int(number)

    def build_value_error(self, name: str, expected: str) -> InputError:
        return InputError(
            f"{self.location}: the FCS keyword {name} is {format_argument(self.get(name, ''))}, but must be "
            f"{expected}; export the file again"
        )


def parse_number(text: str) -> float | None:
    """Return the finite number in `text`, or None."""
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def parse_text_segment(segment: bytes, delimiter: bytes) -> dict[str, str]:
    """Split a TEXT segment into values by upper-case keyword, both without surrounding whitespace.

    The standard forbids empty values, and doubles a delimiter inside a value. Instruments write both, so a
    doubled delimiter is an empty value after a keyword, and an escaped delimiter inside a value.
    """
    tokens = segment.removeprefix(delimiter).split(delimiter)
    is_plain = 2 * delimiter not in segment and not _STRUCTURAL_VALUE.search(b"\0".join([b"", *tokens[1::2]]))
    pairs = zip(tokens[::2], tokens[1::2], strict=False) if is_plain else _split_pairs(segment, delimiter)
    stripped = ((key.strip(_WHITESPACE), value.strip(_WHITESPACE)) for key, value in pairs)
    return {_decode_text(key).upper(): _decode_text(value) for key, value in stripped if key and value}


def _decode_text(text: bytes) -> str:
    return text.decode() if text.isascii() else text.decode(detect_encoding(text), errors="replace")


def _split_pairs(segment: bytes, delimiter: bytes) -> list[tuple[bytes, bytes]]:
    """Split a segment that has doubled or unescaped delimiters."""
    delimiter_runs = re.compile(b"(" + re.escape(delimiter) + b"+)")
    parts = delimiter_runs.split(segment.removeprefix(delimiter))
    tokens = parts[::2]
    run_lengths = [*map(len, parts[1::2]), 1]
    token_counts = Counter(tokens)
    pairs: list[tuple[bytes, list[bytes]]] = []
    is_in_value = False
    for token, run_length in zip(tokens, run_lengths, strict=True):
        # A token that also occurs elsewhere can be a value that refers to a keyword.
        if is_in_value and token_counts[token] == 1 and _STRUCTURAL_KEYWORD.fullmatch(token):
            _join_orphaned_key(pairs, delimiter)
            is_in_value = False
        if is_in_value:
            pairs[-1][1].append(token)
        else:
            pairs.append((token, []))
            run_length -= 1
        escaped_count, terminator_count = divmod(run_length, 2)
        if escaped_count:
            pairs[-1][1].append(delimiter * escaped_count)
        is_in_value = not terminator_count
    return [(key, b"".join(value_parts)) for key, value_parts in pairs]


def _join_orphaned_key(pairs: list[tuple[bytes, list[bytes]]], delimiter: bytes) -> None:
    """Append a last key that has no value to the previous value, which had an unescaped delimiter."""
    key, value_parts = pairs[-1]
    if len(pairs) > 1 and not value_parts and not key.lstrip().startswith(b"$"):
        pairs.pop()
        pairs[-1][1].extend((delimiter, key))
