"""The spelling of character states in tables."""

import re
import string

import numpy as np
from numpy.typing import NDArray

from cellkin.errors import InputError

UNEDITED = 0
MISSING = -1
UNREADABLE = -2
MAX_COUNT = 1_000_000

# In lowercase. "NC" is Cassiopeia's "not covered".
MISSING_SYMBOLS = frozenset(
    {"", "-", "?", ".", "-1", "-1.0", "-1,0", "na", "n/a", "#n/a", "nan", "<na>", "null"}
    | {"nc", "missing", "unknown", "nocall", "no call", "no_call", "not covered"}
    | {"--", "nd", "n.d.", "dropout"}
)
_UNEDITED_NAMES = frozenset(
    {
        "wt",
        "wildtype",
        "wild type",
        "wild-type",
        "wild_type",
        "unedited",
        "unmodified",
        "uncut",
        "intact",
        "ref",
        "reference",
    }
)

_INTEGER = re.compile(r"([0-9]{1,9})(?:[.,]0{0,2})?")
# Cassiopeia's "111:3D", GESTALT's "4D+120", and a CIGAR string such as LINNAEUS's "47M6D28M".
_INDEL = re.compile(r"[0-9]:[0-9]++[DIM]|[0-9][DIS]\+[0-9]|[0-9]M[0-9]++[DI][0-9]++M")
# LAML writes a distribution such as "0:0.33/2:0.67" where it has imputed an entry that was not observed.
_IMPUTED = re.compile(r"-?[0-9]+:[01](\.[0-9]+)?(/-?[0-9]+:[01](\.[0-9]+)?)*/?")
_SEQUENCE = re.compile(r"[ACGTN]{2,}")
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")
_CANDIDATE_LIST = re.compile(r"\((.*,.*)\)|[\[{]([-0-9, ]*)[\]}]")
_PACKED_SYMBOLS = string.digits + string.ascii_uppercase + string.ascii_lowercase + "*"


def parse_state(symbol: str, unedited: str | None = None) -> int:
    """Parse a numeric entry, or return `UNREADABLE`. If `unedited` is a number, it is swapped with 0."""
    symbol = symbol.strip().replace("\N{MINUS SIGN}", "-")
    if symbol in ("*", unedited):
        return UNEDITED
    if integer := _INTEGER.fullmatch(symbol):
        swapped = max(parse_state(unedited), UNEDITED) if unedited else UNEDITED
        return {swapped: UNEDITED, UNEDITED: swapped}.get(int(integer[1]), int(integer[1]))
    return MISSING if symbol.lower() in MISSING_SYMBOLS or _IMPUTED.fullmatch(symbol) else UNREADABLE


def is_unedited_name(symbol: str) -> bool:
    """Return whether `symbol` is one of the field's names for an unedited allele, such as ``AC[None]GT``."""
    lowercase = symbol.lower()
    return ("none" in lowercase and not is_indel_name(symbol)) or lowercase in _UNEDITED_NAMES


def is_indel_name(symbol: str) -> bool:
    return _INDEL.search(symbol) is not None


def is_sequence(symbol: str) -> bool:
    return _SEQUENCE.fullmatch(symbol) is not None


def split_candidates(symbol: str) -> list[str]:
    """Split an ambiguous entry such as ``(1, 2)`` or ``1|2``. Any other entry is its own only candidate."""
    if listed := _CANDIDATE_LIST.fullmatch(_NUMPY_SCALAR.sub(r"\1", symbol)):
        return [item.strip(" '\"") for item in (listed[1] or listed[2]).rstrip(", ").split(",")]
    return [item.strip() for item in symbol.split("|")]


def build_packed_state_table(unedited: str) -> NDArray[np.int32]:
    """Map each byte of a packed string to its state. Digits are themselves, with `unedited` as 0."""
    if len(unedited) != 1 or unedited not in _PACKED_SYMBOLS:
        raise InputError(f"--unedited must be one digit or letter for packed states; got {unedited!r}")
    states = np.full(256, MISSING, np.int32)
    states[list(_PACKED_SYMBOLS.encode())] = np.arange(len(_PACKED_SYMBOLS))
    states[ord("0")], states[ord(unedited)] = states[ord(unedited)], UNEDITED
    states[ord("*")] = UNEDITED
    return states
