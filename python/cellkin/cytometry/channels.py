"""Channel names, and the lookup of a channel by its detector or stain."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple, Self

from cellkin._util.formatting import format_list
from cellkin.errors import InputError
from cellkin.tables.table import normalize_header

# FlowJo exports a compensated channel as `Comp-FITC-A`, `FJComp-FITC-A` or `<FITC-A>`.
_COMPENSATION_MARKER = re.compile(r"^(FJ)?Comp-|[<>]", re.IGNORECASE)
# Forward or side scatter, as in `FSC-A`, `FS Lin`, `SS INT`, `FSC-HLin`, `VSSC-H` and `Forward Scatter`.
_SCATTER_NAME = re.compile(
    r"(?:^|[^a-z])[a-z]?(?P<direction>[fs])sc(?:[ahw]?(?![a-z]))|^(?P<short>[fs])s(?![a-z])"
    r"|(?P<word>forward|side).?scatter",
    re.IGNORECASE,
)
_HEIGHT_SUFFIX = re.compile(r"(?:[-_ .]|sc)(?:h|height|peak)(?:lin|log)?(?![a-z])", re.IGNORECASE)
_WIDTH_SUFFIX = re.compile(r"(?:[-_ .]|sc)(?:w|width|tof)(?:lin|log)?(?![a-z])", re.IGNORECASE)
_PULSE_SUFFIX = re.compile(r"[-_ .][ahw]>?$", re.IGNORECASE)
_MAX_LISTED_MATCHES = 20
_MAX_LISTED_CHANNELS = 100


class ChannelName(NamedTuple):
    """A channel's detector name (FCS keyword $PnN) and stain name ($PnS, empty if absent)."""

    detector: str
    stain: str

    @classmethod
    def from_column_name(cls, column_name: str) -> Self:
        """Parse FlowJo's column name `detector :: stain`."""
        detector, _, stain = column_name.partition("::")
        return cls(detector.strip(), stain.strip())

    @property
    def full_name(self) -> str:
        """The name in FlowJo's form `detector :: stain`, without an empty or repeated part."""
        return " :: ".join(dict.fromkeys(filter(None, self)))

    @property
    def is_compensated(self) -> bool:
        """Whether the detector name has FlowJo's compensation marker."""
        return _normalize_channel_name(self.detector) != normalize_header(self.detector)

    @property
    def is_time(self) -> bool:
        """Whether the channel holds the acquisition time."""
        return normalize_header(self.detector) in ("time", "hdrt")

    @property
    def scatter_direction(self) -> Literal["forward", "side"] | None:
        """The direction of scattered light that the detector measures, or None for other channels."""
        if not (match := _SCATTER_NAME.search(self.detector)):
            return None
        return "forward" if match[match.lastgroup or 0][0] in "fF" else "side"

    @property
    def pulse_feature(self) -> Literal["area", "height", "width"]:
        """The feature of the pulse that the detector name states. The default is the area."""
        if _HEIGHT_SUFFIX.search(self.detector):
            return "height"
        return "width" if _WIDTH_SUFFIX.search(self.detector) else "area"

    @property
    def base_name(self) -> str:
        """The normalized detector name without a suffix for the pulse feature, such as "-A"."""
        return _normalize_channel_name(_PULSE_SUFFIX.sub("", self.detector))

    @property
    def is_fluorescence(self) -> bool:
        """Whether the channel is neither scatter nor time."""
        return not self.is_time and self.scatter_direction is None

    def has_name(self, name: str) -> bool:
        """Return whether `name` is the detector, stain or full name, ignoring case and markers."""
        return _normalize_channel_name(name) in _list_aliases(self)


def match_channels(requested: str, channels: Sequence[ChannelName], *, prefer_compensated: bool) -> list[int]:
    """Return the indices of the channels that match the name `requested` best."""
    name = _normalize_channel_name(requested)
    matches = [index for index, channel in enumerate(channels) if name in _list_aliases(channel)]
    if prefer_compensated:
        matches = [index for index in matches if channels[index].is_compensated] or matches
    matches = [index for index in matches if channels[index].detector == requested] or matches
    return [index for index in matches if not channels[index].is_compensated] or matches


def find_channel_index(
    requested: str, channels: Sequence[ChannelName], file: object, *, prefer_compensated: bool = True
) -> int:
    """Return the index of the only channel named `requested`. Errors start with `file`."""
    matches = match_channels(requested, channels, prefer_compensated=prefer_compensated)
    if len(matches) == 1:
        return matches[0]
    if matches:
        candidates = format_list([channels[index].full_name for index in matches], _MAX_LISTED_MATCHES)
        raise InputError(f"{file}: channel {requested!r} matches each of {candidates}; pass a detector name")
    available = format_list([channel.full_name for channel in channels], _MAX_LISTED_CHANNELS)
    raise InputError(f"{file} has no channel {requested!r}; its channels are {available}")


@lru_cache(maxsize=4096)
def _list_aliases(channel: ChannelName) -> frozenset[str]:
    return frozenset(map(_normalize_channel_name, filter(None, (*channel, channel.full_name))))


@lru_cache(maxsize=4096)
def _normalize_channel_name(name: str) -> str:
    return normalize_header(_COMPENSATION_MARKER.sub("", name.strip()))
