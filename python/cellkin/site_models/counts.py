"""The site model of MEMOIR barcodes (Frieda et al. 2017)."""

from collections.abc import Collection, Mapping, Sequence
from typing import override

import numpy as np
from numpy.typing import NDArray

from cellkin.errors import InputError
from cellkin.recording import Counts, Recording
from cellkin.site_models.count_emissions import EmissionParameters, tabulate_emissions
from cellkin.site_models.count_estimation import fit_count_readout
from cellkin.site_models.priors import Priors
from cellkin.site_models.site import Site
from cellkin.site_models.spec import InitialEstimate, SiteModelSpec


class CountModelSpec(SiteModelSpec[Counts]):
    """Barcodes whose integrations collapse independently, read out as transcript counts."""

    name = "counts"
    description = "barcodes whose integrations collapse independently"
    readout = "counts"
    parameter_scopes = ("counts",)
    site_attributes = ("rate", "integrations")
    estimates_readout_without_trees = True

    @override
    def is_applicable(self, recording: Recording) -> bool:
        return isinstance(recording, Counts)

    @override
    def estimate_initial_values(
        self, sample: Counts, parameters: Mapping[str, float], fixed: Collection[str], priors: Priors | None
    ) -> InitialEstimate:
        if priors is not None:
            raise InputError(
                "priors give the frequencies of edit outcomes, which counts do not have; omit priors"
            )
        fit = fit_count_readout(sample, parameters, fixed)
        modal_count = int(np.bincount(fit.integration_counts, minlength=1).argmax())
        return InitialEstimate(
            edited_fractions=fit.collapse_probabilities,
            sites=[Site(parameters["rate"], count) for count in fit.integration_counts.tolist()],
            parameters={"integrations": max(modal_count, 1), **fit.emission._asdict()},
        )

    @override
    def build_emission_table(
        self, parameters: Mapping[str, float], sites: Sequence[Site]
    ) -> NDArray[np.float32]:
        max_integration_count = max((site.integrations for site in sites), default=1)
        return tabulate_emissions(EmissionParameters.from_mapping(parameters), max_integration_count)
