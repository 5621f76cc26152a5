"""One gene's values on the cells of the trees, and the states that they show."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cellkin._util.arrays import FloatArray
from cellkin.errors import InputError, ResourceLimitError
from cellkin.stats.count_mixture import (
    CountMixture,
    NegativeBinomialComponents,
    ValueCounts,
    count_values,
    fit_mixture,
)
from cellkin.switching.expression import CellValues
from cellkin.switching.settings import MAX_STATE_COUNT, SwitchingSettings
from cellkin.switching.tree_groups import ResolvedLineage

_DEFAULT_STATE_COUNT = 2
_STATE_NAMES = {1: ("all",), 2: ("low", "high"), 3: ("low", "middle", "high")}


class StateEstimates(NamedTuple):
    """The proportion and emission parameters of each state, and the state probabilities of each cell."""

    proportions: FloatArray
    emission_parameters: FloatArray
    cell_probabilities: FloatArray


@dataclass(frozen=True, kw_only=True, eq=False)
class SwitchingDataset:
    """The value of each cell of some colonies, with the states as they appear without the trees.

    Attributes
    ----------
    values
        For each cell of `lineage.nodes`, a count or the code of a label. NaN marks an unmeasured cell.
    value_counts, value_indices
        The distinct `values`, and the index of each cell among them, as `count_values` returns them.
    labels, mixture
        The label of each distinct value, or else the mixture that was fitted to the counts.
    requested_state_count
        The number of states that the options ask for.
    """

    lineage: ResolvedLineage
    gene: str
    values: FloatArray
    value_counts: ValueCounts
    value_indices: NDArray[np.uint32]
    labels: tuple[str, ...] | None
    mixture: CountMixture | None
    requested_state_count: int

    @classmethod
    def from_values(
        cls, lineage: ResolvedLineage, gene: str, column: CellValues, settings: SwitchingSettings
    ) -> SwitchingDataset:
        """Find the states of `column`, which has one value per cell of `lineage`."""
        check_relatives(lineage, ~np.isnan(column.values), gene)
        value_counts, value_indices = count_values(column.values)
        labels = column.labels and tuple(column.labels[int(code)] for code in value_counts.values)
        state_count = _resolve_state_count(gene, labels, settings)
        return cls(
            lineage=lineage,
            gene=gene,
            values=column.values,
            value_counts=value_counts,
            value_indices=value_indices,
            labels=labels,
            mixture=None if labels else fit_mixture(value_counts, state_count),
            requested_state_count=state_count,
        )

    def select_cells(self, lineage: ResolvedLineage, is_selected: NDArray[np.bool_]) -> SwitchingDataset:
        """Keep the selected cells, which are those of `lineage`, and the states of all cells."""
        check_relatives(lineage, self.is_measured[is_selected], self.gene)
        value_indices = self.value_indices[is_selected]
        values = self.value_counts.values
        frequencies = np.bincount(value_indices, minlength=len(values) + 1)[:-1].astype(np.float64)
        return replace(
            self,
            lineage=lineage,
            values=self.values[is_selected],
            value_counts=ValueCounts(values, frequencies),
            value_indices=value_indices,
            mixture=self.mixture and self.mixture.refit_frequencies(frequencies),
        )

    @property
    def is_measured(self) -> NDArray[np.bool_]:
        """Whether each cell has a value."""
        return np.asarray(~np.isnan(self.values))

    @property
    def state_count(self) -> int:
        """The number of states that the values show."""
        return len(self.value_counts.values) if self.mixture is None else self.mixture.component_count

    @property
    def state_names(self) -> tuple[str, ...]:
        return self.labels or get_state_names(self.state_count)

    def compute_emission_pmf(self) -> FloatArray:
        """Compute the probability of each distinct value (column) in each state (row), without the trees."""
        if self.mixture is None:
            return np.eye(self.state_count)
        components = NegativeBinomialComponents(self.value_counts.values)
        return components.compute_pmf(self.mixture.component_parameters)

    def estimate_states(self) -> StateEstimates:
        """Assign each cell by its own value only. The probabilities of an unmeasured cell are NaN."""
        if self.mixture is None:
            proportions = self.value_counts.proportions
            emission_parameters = np.empty(0)
            value_probabilities = np.eye(len(proportions))
        else:
            proportions = self.mixture.weights
            emission_parameters = self.mixture.component_parameters
            value_probabilities = self.mixture.compute_responsibilities().T
        unmeasured_row = np.full(len(proportions), np.nan)
        cell_probabilities = np.vstack([value_probabilities, unmeasured_row])[self.value_indices]
        return StateEstimates(proportions, emission_parameters, cell_probabilities)


def get_state_names(state_count: int) -> tuple[str, ...]:
    """Return the names of states that are fitted to counts, in order of increasing mean."""
    return _STATE_NAMES.get(state_count) or tuple(f"state{index + 1}" for index in range(state_count))


def check_relatives(lineage: ResolvedLineage, is_measured: NDArray[np.bool_], gene: str) -> None:
    """Require a colony with two measured cells."""
    if np.bincount(lineage.nodes.cell_colony_indices, is_measured).max() < 2:
        raise InputError(
            f"no colony has two cells with a value for {gene}, so no relatives can be compared; choose a "
            "column with more measured cells"
        )


def _resolve_state_count(gene: str, labels: tuple[str, ...] | None, settings: SwitchingSettings) -> int:
    state_count = settings.state_count or _DEFAULT_STATE_COUNT
    if labels:
        if len(labels) > MAX_STATE_COUNT:
            raise ResourceLimitError(
                f"{gene} has {len(labels):,} distinct labels, but the maximum is {MAX_STATE_COUNT}; merge "
                "some labels, or choose another column"
            )
        if settings.state_count not in (None, len(labels)):
            raise InputError(
                f"states={settings.state_count}, but {gene} has {len(labels)} distinct labels; omit states"
            )
        state_count = max(len(labels), _DEFAULT_STATE_COUNT)
    if settings.method == "decay" and state_count > 2:
        raise InputError(
            f"method='decay' requires two states, but there are {state_count}; use method 'likelihood' or "
            "'pairs'"
        )
    return state_count
