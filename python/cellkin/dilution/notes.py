"""Notes that several wells or groups share."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from cellkin.cytometry.replicate_keys import ReplicateKey
from cellkin.dilution.replicates import format_group_title, format_replicate_title, prefix_title


def merge_notes(titled_notes: Sequence[tuple[str, Iterable[str]]]) -> Iterator[str]:
    """Yield each distinct note once, prefixed by the titles that it applies to unless it applies to all."""
    for note, titles in _invert_notes(titled_notes).items():
        yield prefix_title("; ".join(titles), note) if len(titles) < len(titled_notes) else note


def merge_keyed_notes(keyed_notes: Sequence[tuple[ReplicateKey, Iterable[str]]]) -> Iterator[str]:
    """Yield each distinct note once, prefixed by the fewest times, groups and replicates that cover it."""
    keys = [key for key, _ in keyed_notes]
    for note, noted_keys in _invert_notes(keyed_notes).items():
        other_keys = set(keys) - set(noted_keys)
        other_times = {key.time for key in other_keys}
        other_groups = {key.group for key in other_keys}
        titles = []
        for key in noted_keys:
            if key.time not in other_times:
                titles.append(format_group_title(ReplicateKey(time=key.time)))
            elif key.group not in other_groups:
                titles.append(format_group_title(key))
            else:
                titles.append(format_replicate_title(key))
        yield prefix_title("; ".join(dict.fromkeys(titles)), note) if other_keys else note


def _invert_notes[Subject](
    notes_by_subject: Iterable[tuple[Subject, Iterable[str]]],
) -> dict[str, list[Subject]]:
    subjects_by_note = defaultdict(list)
    for subject, notes in notes_by_subject:
        for note in dict.fromkeys(notes):
            subjects_by_note[note].append(subject)
    return subjects_by_note
