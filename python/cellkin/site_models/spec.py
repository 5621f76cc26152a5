"""The Python side of a site model."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from cellkin import _core
from cellkin._util.arrays import FloatArray
from cellkin.recording import Recording
from cellkin.site_models.parameters import PARAMETERS
from cellkin.site_models.priors import Priors
from cellkin.site_models.site import Site

type ReadoutKind = Literal["counts", "characters"]
type TimeUnit = Literal["generations", "fraction"]


@dataclass(frozen=True)
class InitialEstimate:
    """The values that a site model estimates without trees.

    Attributes
    ----------
    edited_fractions
        For each site, the probability that a target is edited by the end of the experiment.
    sites
        For each site, its parameters other than the rate.
    parameters
        Estimates of batch-level parameters.
    fixed
        The names to add to `Model.fixed`.
    """

    edited_fractions: FloatArray
    sites: Sequence[Site]
    parameters: Mapping[str, float] = field(default_factory=dict)
    fixed: tuple[str, ...] = ()


class SiteModelSpec[RecordingType: Recording](ABC):
    """The parameters and the initialization of the Rust site model of the same `name`.

    Attributes
    ----------
    name
        The value of ``site_model`` in ``model.json``.
    description
        What the model assumes, as a phrase for the output of a run.
    readout
        The kind of recording that the model describes.
    parameter_scopes
        The scopes of the model's parameters, apart from those that all models have.
    site_attributes
        The attributes of `Site` that `Model.table` lists.
    estimates_readout_without_trees
        Whether `estimate_initial_values` gives final values for all parameters in `parameter_scopes`.
    """

    name: ClassVar[str]
    description: ClassVar[str]
    readout: ClassVar[ReadoutKind]
    parameter_scopes: ClassVar[tuple[str, ...]]
    site_attributes: ClassVar[tuple[str, ...]] = ("rate",)
    estimates_readout_without_trees: ClassVar[bool] = False

    def list_parameter_names(self, unit: TimeUnit) -> list[str]:
        """Return the names of the model's parameters for this unit of time, in the order of the registry."""
        scopes = {"all", "synchronous" if unit == "generations" else "timed", *self.parameter_scopes}
        return [name for name, parameter in PARAMETERS.items() if parameter.scope in scopes]

    @abstractmethod
    def is_applicable(self, recording: Recording) -> bool:
        """Return whether `recording` has the readout of the model."""

    def is_detected(self, sample: RecordingType, job: _core.Job) -> bool:
        """Return whether `sample` shows the effects that distinguish the model from the general one."""
        return True

    @abstractmethod
    def estimate_initial_values(
        self,
        sample: RecordingType,
        parameters: Mapping[str, float],
        fixed: Collection[str],
        priors: Priors | None,
    ) -> InitialEstimate:
        """Estimate starting values from `sample`, given the default `parameters` and the `fixed` ones."""

    def find_uninformed_parameters(self, sample: RecordingType, parameters: Mapping[str, float]) -> set[str]:
        """Return the parameters about which `sample` has no information. They keep their initial values."""
        return set()

    def complete_sites(
        self, sample: RecordingType, parameters: Mapping[str, float], sites: list[Site]
    ) -> list[Site]:
        """Add what the sampler does not estimate to its `sites`, which are in the order of `sample.sites`."""
        return sites

    def has_shared_alphabet(self, recording: RecordingType) -> bool:
        """Return whether a state denotes the same edit in every colony of `recording`."""
        return False

    def build_emission_table(
        self, parameters: Mapping[str, float], sites: Sequence[Site]
    ) -> NDArray[np.float32] | None:
        """Tabulate the likelihoods of the readout, if the Rust model reads them from a table."""
        return None
