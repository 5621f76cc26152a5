"""The readout of a lineage recorder: `Counts` or `Characters`, of any number of colonies."""

from cellkin.recording.base import GenerationCounts, Recording, to_core_batch
from cellkin.recording.characters import Characters
from cellkin.recording.counts import Counts
from cellkin.recording.symbols import MISSING, UNEDITED

__all__ = ["MISSING", "UNEDITED", "Characters", "Counts", "GenerationCounts", "Recording", "to_core_batch"]
