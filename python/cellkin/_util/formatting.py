"""Values formatted for one-line messages."""

import re
from collections.abc import Sequence

_MAX_VALUE_LENGTH = 80
_XML_FORBIDDEN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def format_list(items: Sequence[object], max_count: int = 5) -> str:
    """Quote the first `max_count` items, and count the rest."""
    listed = ", ".join(repr(str(item)) for item in items[:max_count])
    return listed if len(items) <= max_count else f"{listed} and {len(items) - max_count:,} more"


def format_colony_count(colony_count: int) -> str:
    return f"{colony_count:,} {'colony' if colony_count == 1 else 'colonies'}"


def format_argument(value: object) -> str:
    """Return the repr of `value`, on one line and truncated."""
    return " ".join(repr(value).split())[:_MAX_VALUE_LENGTH]


def replace_control_characters(text: str) -> str:
    """Replace the characters that XML forbids with U+FFFD."""
    return _XML_FORBIDDEN.sub("\N{REPLACEMENT CHARACTER}", text)
