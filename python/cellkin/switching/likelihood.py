"""The likelihood of a switching model on a hidden Markov tree."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cellkin import _core
from cellkin._util.arrays import FloatArray
from cellkin.stats.count_mixture import NegativeBinomialComponents
from cellkin.stats.markov_chain import ContinuousTimeChain, DiscreteTimeChain, FounderModel, MarkovChain
from cellkin.switching.dataset import SwitchingDataset
from cellkin.switching.ensemble import TreeEnsemble


@dataclass(frozen=True, kw_only=True, eq=False)
class SwitchingModel:
    """The structure of a model: its transitions, its founders, and whether states differ in growth."""

    is_allowed: NDArray[np.bool_]
    founders: FounderModel
    has_growth: bool = False

    @property
    def parameter_count(self) -> int:
        """The number of free parameters, apart from those of the emissions."""
        per_state_count = (self.founders == "free") + self.has_growth
        return int(self.is_allowed.sum()) + (len(self.is_allowed) - 1) * per_state_count


class StateProbabilities(NamedTuple):
    """Posterior state probabilities, with one column per state."""

    cells: FloatArray
    # One row per node of the point estimates, conditional on those trees.
    nodes: FloatArray
    # For each colony, the effective sample size of its trees, as a fraction of the draws.
    efficiencies: FloatArray


class SwitchingLikelihood:
    """The log-likelihood as an `Objective` of the chain's parameters, followed by any emission parameters."""

    def __init__(self, dataset: SwitchingDataset, ensemble: TreeEnsemble, model: SwitchingModel) -> None:
        self.dataset = dataset
        self.ensemble = ensemble
        self.model = model
        self.chain = _build_chain(ensemble, model)
        self.frequencies = dataset.value_counts.frequencies
        self._components = None if dataset.labels else NegativeBinomialComponents(dataset.value_counts.values)

    def __call__(self, point: FloatArray) -> tuple[float, FloatArray]:
        """Compute the log-likelihood and its gradient."""
        chain = self.chain
        matrices, pull_back = chain.compute_transition_matrices(point)
        pmf = self._compute_emission_pmf(point)
        result = self.ensemble.forest.compute_gradient(self._build_arrays(matrices, pmf), self.ensemble.job)
        gradient = pull_back(result["transitions"].reshape(matrices.shape))
        value = result["log_likelihood"] + float(self.frequencies @ np.log(pmf.max(axis=0)))
        if chain.founders == "free":
            # The scale of these parameters has no effect, so a penalty that is 0 at the maximum fixes it.
            roots = chain.split_parameters(point).founders
            excess = float(roots @ roots) - 1
            value -= len(self.ensemble.lineage.trees) * excess**2
            chain.split_parameters(gradient).founders[:] -= (
                4 * len(self.ensemble.lineage.trees) * excess * roots
            )
        if self._components is None:
            return value, gradient
        expected_frequencies = result["emissions"].reshape(-1, chain.state_count)[:-1].T
        parameters = self.get_emission_parameters(point)
        emission_gradient = self._components.compute_gradient(parameters, pmf, expected_frequencies)
        return value, np.concatenate([gradient, emission_gradient])

    def get_emission_parameters(self, point: FloatArray) -> FloatArray:
        """Return the parameters of the negative binomial distributions, which are empty for labels."""
        return point[self.chain.parameter_count :]

    def build_arrays(self, point: FloatArray) -> _core.switching._HiddenMarkovArrays:
        """Build the model that the forest evaluates."""
        matrices = self.chain.compute_transition_matrices(point).value
        return self._build_arrays(matrices, self._compute_emission_pmf(point))

    def compute_state_probabilities(self, point: FloatArray) -> StateProbabilities:
        """Compute the posterior state probabilities."""
        ensemble = self.ensemble
        result = ensemble.forest.compute_state_probabilities(self.build_arrays(point), ensemble.job)
        shape = (-1, self.chain.state_count)
        cells = result["cells"].reshape(shape)
        if ensemble.point_estimates is ensemble:
            return StateProbabilities(cells, result["nodes"].reshape(shape), result["efficiencies"])
        likelihood = SwitchingLikelihood(self.dataset, ensemble.point_estimates, self.model)
        return StateProbabilities(
            cells, likelihood.compute_state_probabilities(point).nodes, result["efficiencies"]
        )

    def _compute_emission_pmf(self, point: FloatArray) -> FloatArray:
        if self._components is None:
            return np.eye(self.chain.state_count)
        return self._components.compute_pmf(self.get_emission_parameters(point))

    def _build_arrays(self, matrices: FloatArray, pmf: FloatArray) -> _core.switching._HiddenMarkovArrays:
        np.maximum(matrices, _core.switching.MIN_TRANSITION_PROBABILITY, out=matrices)
        observations = self.dataset.value_indices
        return {"transitions": matrices, "emissions": scale_emissions(pmf), "observations": observations}


def scale_emissions(pmf: FloatArray) -> FloatArray:
    """Convert states by values to values by states with row maxima of 1, and a row for unmeasured cells."""
    emissions = np.ones((pmf.shape[1] + 1, len(pmf)))
    emissions[:-1] = (pmf / pmf.max(axis=0)).T
    return emissions


def _build_chain(ensemble: TreeEnsemble, model: SwitchingModel) -> MarkovChain:
    lengths = ensemble.forest.branch_lengths()
    if ensemble.lineage.unit == "generations":
        return DiscreteTimeChain(is_allowed=model.is_allowed, branch_lengths=lengths, founders=model.founders)
    return ContinuousTimeChain(
        is_allowed=model.is_allowed,
        branch_lengths=lengths,
        founders=model.founders,
        time_unit=ensemble.lineage.mean_branch_length,
        division_rate=_estimate_division_rate(ensemble) if model.has_growth else None,
        ends_in_division=ensemble.forest.ends_in_division(),
    )


def _estimate_division_rate(ensemble: TreeEnsemble) -> float:
    """Estimate the rate of a Yule process: the divisions below the founders, per unit of branch length."""
    trees = ensemble.readout_trees
    is_branch = trees.parents >= 0
    ends_in_division = ensemble.forest.ends_in_division()[trees.branch_indices]
    return float(
        trees.weights @ ends_in_division / (trees.weights[is_branch] @ trees.branch_lengths[is_branch])
    )
