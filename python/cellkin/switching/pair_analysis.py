"""The analysis of pairs of relatives of Frieda et al. (2017), with bootstrap intervals over colonies."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import chdtrc

from cellkin._util.arrays import FloatArray
from cellkin.stats.count_mixture import CountMixture
from cellkin.stats.ratios import Intervals
from cellkin.switching.dataset import SwitchingDataset
from cellkin.switching.ensemble import DrawnTrees
from cellkin.switching.kinship import (
    DEFAULT_DEGREE,
    describe_degree,
    find_relationships,
    sample_permutation_null,
)
from cellkin.switching.pair_estimators import (
    ROUNDING_TOLERANCE,
    TransitionSolutions,
    correct_misclassification,
    solve_covariance_decay,
    solve_matrix_root,
)

type PairMethod = Literal["pairs", "decay"]

MIN_BOOTSTRAP_COLONY_COUNT = 5
_MONTE_CARLO_DRAW_COUNT = 10_000
# Above this number of states, the Monte Carlo errors use fewer draws.
_MAX_FULL_MONTE_CARLO_STATE_COUNT = 5
_REDUCED_MONTE_CARLO_DRAW_COUNT = 1000
_COVARIANCE_RIDGE = 1e-12


class _RandomStream(IntEnum):
    PERMUTATION = 0
    MONTE_CARLO = 1
    BOOTSTRAP = 2


class _StateAssignment(NamedTuple):
    # Measured cells by states, given each cell's own value only.
    probabilities: FloatArray
    # The matrix Q: assigned states by true states.
    misclassification: FloatArray


@dataclass(frozen=True, kw_only=True)
class PairEstimate:
    """The switching probabilities per generation from one method and one degree of relatives.

    Attributes
    ----------
    rates, monte_carlo_errors
        One entry per transition. A quantity that could not be computed is NaN.
    unsolved_fraction
        The fraction of bootstrap replicates without a valid solution, or NaN if there was no bootstrap.
    """

    method: PairMethod
    degree: int
    rates: Intervals
    monte_carlo_errors: FloatArray
    status: Literal["", "boundary", "no solution"]
    unsolved_fraction: float


class PairAnalysis:
    """Pair frequencies of every degree, and the estimates and tests that derive from them.

    Arrays of frequencies have the axes (replicate,) degree, first state, second state.
    """

    def __init__(
        self,
        dataset: SwitchingDataset,
        trees: DrawnTrees,
        uninformed_trees: DrawnTrees,
        *,
        level: float,
        resample_count: int,
        seed: int,
    ) -> None:
        """Count the pairs of `trees`, and test those of `uninformed_trees`, which ignore the states."""
        mixture = dataset.mixture
        nodes = dataset.lineage.nodes
        is_measured = dataset.is_measured
        self._mixture = mixture
        self._quantiles = [(1 - level) / 2, (1 + level) / 2]
        self._resample_count = resample_count
        self._seed = seed
        self._value_count = len(dataset.value_counts.values)
        self._value_indices = dataset.value_indices[is_measured]
        self._colony_count = nodes.colony_count
        self._colony_indices = nodes.cell_colony_indices[is_measured]
        cell_arrays = (dataset.lineage.generation_lengths, is_measured, self._colony_indices)
        self._pairs_by_degree, self.unresolved_fraction = find_relationships(trees, *cell_arrays)
        self._tested_pairs = self._pairs_by_degree
        if uninformed_trees is not trees:
            self._tested_pairs = find_relationships(uninformed_trees, *cell_arrays).pairs_by_degree
        pair_counts = [pairs.colony_pair_counts.sum() for pairs in self._pairs_by_degree]
        self._pair_counts = np.round(pair_counts).astype(np.int64)
        self.degrees = [pairs.degree for pairs in self._pairs_by_degree]

        self._probabilities, self.misclassification = self._assign_states(mixture)
        self._state_count = len(self.misclassification)
        frequencies = [pairs.compute_frequencies(self._probabilities) for pairs in self._pairs_by_degree]
        self._observed_frequencies = np.reshape(frequencies, (-1, self._state_count, self._state_count))
        self._corrected_frequencies = correct_misclassification(
            self._observed_frequencies, self.misclassification
        )

    def build_kinship_table(self) -> pd.DataFrame:
        """Tabulate the same-state frequency of each degree, with its counting error and permutation test."""
        observed = np.trace(self._observed_frequencies, axis1=1, axis2=2)
        tested = np.array(
            [pairs.compute_frequencies(self._probabilities).trace() for pairs in self._tested_pairs]
        )
        null = sample_permutation_null(
            self._tested_pairs,
            self._probabilities,
            self._colony_indices,
            self._resample_count,
            self._create_generator(_RandomStream.PERMUTATION),
        )
        null_lower, null_upper = np.quantile(null, self._quantiles, axis=0)
        exceedance_counts = (null >= tested - ROUNDING_TOLERANCE).sum(axis=0)
        table = pd.DataFrame(
            {
                "degree": self.degrees,
                "relatives": [describe_degree(degree) for degree in self.degrees],
                "pairs": self._pair_counts,
                "same_state": observed,
                "counting_error": _compute_binomial_error(observed, self._pair_counts),
                "unrelated": (self._probabilities.mean(axis=0) ** 2).sum(),
            }
        )
        tests = pd.DataFrame(
            {
                "degree": np.array([pairs.degree for pairs in self._tested_pairs], np.int64),
                "tested_same_state": tested,
                "null_mean": null.mean(axis=0),
                "null_sd": null.std(axis=0, ddof=1),
                "null_lower": null_lower,
                "null_upper": null_upper,
                "p_value": (1 + exceedance_counts) / (1 + len(null)),
            }
        )
        return table.merge(tests, how="left", on="degree")

    def build_frequency_table(self, state_names: Sequence[str]) -> pd.DataFrame:
        """Tabulate each entry of each matrix C, before and after the correction for misclassification."""
        levels = [self.degrees, state_names, state_names]
        index = pd.MultiIndex.from_product(levels, names=["degree", "first", "second"])
        errors = _compute_binomial_error(self._observed_frequencies, self._pair_counts[:, None, None])
        columns = {
            "frequency": self._observed_frequencies.ravel(),
            "counting_error": errors.ravel(),
            "corrected": self._corrected_frequencies.ravel(),
        }
        return pd.DataFrame(columns, index).reset_index()

    def estimate_rates(self) -> list[PairEstimate]:
        """Apply the matrix root to each degree and, for two states, the decay to adjacent degrees."""
        estimates = [self._estimate_at_degree("pairs", degree) for degree in self.degrees]
        if self._state_count == 2:
            decay_degrees = [degree for degree in self.degrees if degree - 1 in self.degrees]
            estimates += [self._estimate_at_degree("decay", degree) for degree in decay_degrees]
        return estimates

    @cached_property
    def consistency_p_value(self) -> float:
        """The p-value of a Wald test that the trace of T is equal for sisters and cousins, or NaN."""
        degrees = [degree for degree in self.degrees if degree <= DEFAULT_DEGREE]
        if len(degrees) < 2 or self._colony_count < MIN_BOOTSTRAP_COLONY_COUNT:
            return np.nan
        frequencies = np.concatenate([self._corrected_frequencies[None], self._bootstrap_frequencies])
        matrices = [self._solve_transitions("pairs", degree, frequencies).matrices for degree in degrees]
        contrasts = np.diff(np.trace(matrices, axis1=2, axis2=3), axis=0).T
        observed = contrasts[0]
        replicates = contrasts[1:][~np.isnan(contrasts[1:]).any(axis=1)]
        if len(replicates) <= len(degrees):
            return np.nan
        covariance = np.atleast_2d(np.cov(replicates.T)) + _COVARIANCE_RIDGE * np.eye(len(observed))
        return float(chdtrc(len(observed), observed @ np.linalg.pinv(covariance) @ observed))

    def _assign_states(self, mixture: CountMixture | None) -> _StateAssignment:
        if mixture is None:
            identity = np.eye(self._value_count)
            return _StateAssignment(identity[self._value_indices], identity)
        probabilities = mixture.compute_responsibilities().T.take(self._value_indices, axis=0)
        return _StateAssignment(probabilities, mixture.compute_misclassification())

    def _create_generator(self, stream: _RandomStream) -> np.random.Generator:
        return np.random.default_rng([self._seed, stream.value])

    def _solve_transitions(
        self, method: PairMethod, degree: int, frequencies: FloatArray
    ) -> TransitionSolutions:
        degree_index = self.degrees.index(degree)
        if method == "pairs":
            return solve_matrix_root(frequencies[:, degree_index], degree)
        return solve_covariance_decay(frequencies[:, degree_index - 1], frequencies[:, degree_index])

    def _estimate_at_degree(self, method: PairMethod, degree: int) -> PairEstimate:
        is_off_diagonal = ~np.eye(self._state_count, dtype=bool)
        estimates, lower_bounds, upper_bounds, monte_carlo_errors = np.full(
            (4, is_off_diagonal.sum()), np.nan
        )
        unsolved_fraction = np.nan
        observed = self._solve_transitions(method, degree, self._corrected_frequencies[None])
        if observed.is_valid[0]:
            estimates = observed.matrices[0][is_off_diagonal]
            simulated = self._solve_transitions(method, degree, self._monte_carlo_frequencies)
            if simulated.is_valid.any():
                monte_carlo_errors = simulated.matrices[simulated.is_valid][:, is_off_diagonal].std(axis=0)
            pairs = self._pairs_by_degree[self.degrees.index(degree)]
            if np.count_nonzero(pairs.colony_pair_counts) >= MIN_BOOTSTRAP_COLONY_COUNT:
                replicates = self._solve_transitions(method, degree, self._bootstrap_frequencies)
                replicate_rates = replicates.matrices[:, is_off_diagonal]
                lower_bounds, upper_bounds = np.nanquantile(replicate_rates, self._quantiles, axis=0)
                unsolved_fraction = 1 - replicates.is_valid.mean()
        return PairEstimate(
            method=method,
            degree=degree,
            rates=Intervals(estimates, lower_bounds, upper_bounds),
            monte_carlo_errors=monte_carlo_errors,
            status="no solution"
            if not observed.is_valid[0]
            else "boundary"
            if observed.is_on_boundary[0]
            else "",
            unsolved_fraction=unsolved_fraction,
        )

    @cached_property
    def _monte_carlo_frequencies(self) -> FloatArray:
        """Corrected frequencies under multinomial sampling error, as if the pairs were independent."""
        rng = self._create_generator(_RandomStream.MONTE_CARLO)
        state_count = self._state_count
        draw_count = _MONTE_CARLO_DRAW_COUNT
        if state_count > _MAX_FULL_MONTE_CARLO_STATE_COUNT:
            draw_count = _REDUCED_MONTE_CARLO_DRAW_COUNT
        weights = np.maximum(self._observed_frequencies, 0).reshape(-1, state_count * state_count)
        probabilities = weights / weights.sum(axis=1)[:, None]
        counts = rng.multinomial(self._pair_counts, probabilities, (draw_count, len(self.degrees)))
        frequencies = (counts / self._pair_counts[:, None]).reshape(draw_count, -1, state_count, state_count)
        return correct_misclassification(
            (frequencies + frequencies.swapaxes(2, 3)) / 2, self.misclassification
        )

    @cached_property
    def _bootstrap_frequencies(self) -> FloatArray:
        """Corrected frequencies of resampled colonies, with the mixture refitted to each replicate."""
        rng = self._create_generator(_RandomStream.BOOTSTRAP)
        matrix_shape = (self._state_count, self._state_count)
        frequencies = np.empty((self._resample_count, len(self.degrees), *matrix_shape))
        misclassifications = np.empty((self._resample_count, 1, *matrix_shape))
        for replicate_index in range(self._resample_count):
            sampled_colonies = rng.integers(self._colony_count, size=self._colony_count)
            colony_weights = np.bincount(sampled_colonies, minlength=self._colony_count).astype(np.float64)
            mixture = self._mixture
            if mixture is not None:
                value_frequencies = np.bincount(
                    self._value_indices, colony_weights[self._colony_indices], self._value_count
                )
                mixture = mixture.refit_frequencies(value_frequencies.astype(np.float64))
            assignment = self._assign_states(mixture)
            misclassifications[replicate_index] = assignment.misclassification
            frequencies[replicate_index] = [
                pairs.compute_frequencies(assignment.probabilities, colony_weights)
                for pairs in self._pairs_by_degree
            ]
        return correct_misclassification(frequencies, misclassifications)


def _compute_binomial_error(frequencies: FloatArray, pair_counts: ArrayLike) -> FloatArray:
    return np.asarray(np.sqrt(np.maximum(frequencies * (1 - frequencies), 0) / pair_counts))
