"""Selection of the controls that apply to each sample."""

from collections.abc import Collection, Sequence

from cellkin._util.formatting import format_list
from cellkin.cytometry.replicate_keys import ReplicateKey
from cellkin.cytometry.sample_sheet import TubeRole
from cellkin.errors import InputError


class ControlMatcher:
    """Matches the `controls` of one `role` to `samples` by condition, factors and donor, but not by time.

    A control is shared by all levels of a column if its own level is blank, or is one that no sample has.
    """

    def __init__(
        self, controls: Collection[ReplicateKey], samples: Collection[ReplicateKey], role: TubeRole
    ) -> None:
        self._controls = list(controls)
        self._role = role
        self._sample_levels = {level for key in samples for level in _get_levels(key).items()}
        self._sample_donors = {key.donor for key in samples} - {""}

    def select_controls(self, sample: ReplicateKey) -> list[ReplicateKey]:
        """Return the most specific controls of `sample`."""
        if not self._controls:
            return []
        levels = _get_levels(sample)
        candidates = self._controls
        for column, level in levels.items():
            eligible = [key for key in candidates if self._is_eligible(key, column, level)]
            # Autofluorescence depends little on the condition, unlike the amount of label.
            if not eligible and self._role == "control":
                raise self._build_error(column, level, candidates, "it cannot use that of")
            candidates = eligible or candidates
        for column, level in levels.items():
            matching = [key for key in candidates if _get_levels(key).get(column, "") == level]
            blank = [key for key in candidates if not _get_levels(key).get(column)]
            candidates = matching or blank or candidates
        matching = [key for key in candidates if key.donor and key.donor == sample.donor]
        blank = [key for key in candidates if not key.donor]
        candidates = (
            [key for key in matching if key.animal == sample.animal] or matching or blank or candidates
        )
        for column, level in levels.items():
            if len({_get_levels(key).get(column, "") for key in candidates}) > 1:
                raise self._build_error(column, level, candidates, "the choice is ambiguous among")
        return candidates

    def is_from_other_donor(self, sample: ReplicateKey, controls: Sequence[ReplicateKey]) -> bool:
        """Return whether all `controls` belong to the donors of other samples."""
        donors = {key.donor for key in controls}
        return bool(donors) and sample.donor not in donors and donors <= self._sample_donors

    def _is_eligible(self, control: ReplicateKey, column: str, level: str) -> bool:
        control_level = _get_levels(control).get(column, "")
        return control_level in ("", level) or (column, control_level) not in self._sample_levels

    def _build_error(
        self, column: str, level: str, candidates: Sequence[ReplicateKey], problem: str
    ) -> InputError:
        other_levels = sorted({_get_levels(key).get(column, "") for key in candidates})
        factor_hint = "" if column == "condition" else ", or select other factors (--factor)"
        return InputError(
            f"{column} {level!r} has no {self._role} row, and {problem} {format_list(other_levels)}; add "
            f"one, or leave the {column} of a shared row blank{factor_hint}"
        )


def _get_levels(key: ReplicateKey) -> dict[str, str]:
    return {"condition": key.condition, **dict(key.factors)}
