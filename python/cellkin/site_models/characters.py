"""The site model of independent sites that are edited once."""

from collections.abc import Collection, Mapping
from typing import ClassVar, override

from cellkin.recording import Characters, Recording
from cellkin.site_models.prior_matching import match_priors
from cellkin.site_models.priors import Priors
from cellkin.site_models.site import Site, name_alleles
from cellkin.site_models.spec import InitialEstimate, SiteModelSpec

# The weight, in cells, with which a site's edited fraction is shrunk toward that of all sites.
_PRIOR_CELL_COUNT = 4


class CharacterModelSpec(SiteModelSpec[Characters]):
    """Irreversible edits with misreads, outlier cells, doublets, dropout and cassette silencing."""

    name = "characters"
    description = "independent sites that are edited once"
    readout = "characters"
    parameter_scopes: ClassVar[tuple[str, ...]] = ("characters",)

    @override
    def is_applicable(self, recording: Recording) -> bool:
        return isinstance(recording, Characters)

    @override
    def estimate_initial_values(
        self,
        sample: Characters,
        parameters: Mapping[str, float],
        fixed: Collection[str],
        priors: Priors | None,
    ) -> InitialEstimate:
        observed_counts, edited_counts = sample.count_site_entries()
        pooled_fraction = (edited_counts.sum() + 1) / (observed_counts.sum() + 2)
        outcomes = {} if priors is None else match_priors(priors, sample).outcomes
        return InitialEstimate(
            edited_fractions=(edited_counts + _PRIOR_CELL_COUNT * pooled_fraction)
            / (observed_counts + _PRIOR_CELL_COUNT),
            sites=[Site(parameters["rate"], outcomes=outcomes.get(name, ())) for name in sample.sites],
            fixed=("outcomes",) if outcomes else (),
        )

    @override
    def find_uninformed_parameters(self, sample: Characters, parameters: Mapping[str, float]) -> set[str]:
        names = set()
        if (sample.count_site_entries()[0] == sample.offsets[-1]).all():
            names |= {"dropout", "dropout_spread", "silencing"}
        if parameters["outliers"] == 0:
            names |= {"outlier_spread", "outlier_onset", "outlier_misread"}
        if parameters["doublets"] == 0:
            names.add("doublet_spread")
        return names

    @override
    def complete_sites(
        self, sample: Characters, parameters: Mapping[str, float], sites: list[Site]
    ) -> list[Site]:
        alleles = sample.layout.alleles or {}
        return [
            name_alleles(site, alleles.get(name, ())) for name, site in zip(sample.sites, sites, strict=True)
        ]

    @override
    def has_shared_alphabet(self, recording: Characters) -> bool:
        return recording.shared_alphabet
