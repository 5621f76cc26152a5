"""The check that the unedited symbol, whether given or assumed, occurs in a recording."""

from dataclasses import dataclass

import numpy as np

from cellkin.errors import InputError
from cellkin.recording.parsers.options import ParsedRecording
from cellkin.recording.symbols import UNEDITED, is_indel_name, is_unedited_name

# The tree of fewer cells does not depend on which symbol is unedited.
_MIN_INFORMATIVE_CELLS = 3
# Among fewer entries, the absence of an unedited one is no evidence of another symbol.
_MIN_INFORMATIVE_ENTRIES = 10


@dataclass
class UneditedCheck:
    """Accumulates evidence over the chunks of a recording."""

    unedited: str | None
    is_confirmed: bool = False
    is_informative: bool = False

    def update(self, parsed: ParsedRecording) -> None:
        if self.is_confirmed or "states" not in parsed.blocks[0].arrays:
            self.is_confirmed = True
        elif self.unedited is not None:
            # Giving a default symbol states that a recording without it is saturated.
            is_default = not parsed.has_shared_alphabet and (
                self.unedited in ("0", "*") or is_unedited_name(self.unedited)
            )
            self.is_confirmed = parsed.has_unedited_option or is_default
        else:
            alleles = [name for names in (parsed.layout.alleles or {}).values() for name in names]
            matrices = [block.arrays["states"] for block in parsed.blocks]
            has_unedited = any((states == UNEDITED).any() for states in matrices)
            self.is_confirmed = has_unedited or (bool(alleles) and all(map(is_indel_name, alleles)))
            has_edits = sum(int((states > UNEDITED).sum()) for states in matrices) >= _MIN_INFORMATIVE_ENTRIES
            self.is_informative |= has_edits and bool(
                np.diff(parsed.layout.offsets).max() >= _MIN_INFORMATIVE_CELLS
            )

    def finish(self, source: str) -> None:
        if self.is_confirmed:
            return
        if self.unedited is not None:
            raise InputError(f"no site in {source} holds {self.unedited!r}; check --unedited")
        if self.is_informative:
            raise InputError(
                f"no site in {source} is 0, * or None, so the unedited symbol is unknown; "
                "give it with --unedited (--unedited '' for a blank, or 0 if every site is edited)"
            )
