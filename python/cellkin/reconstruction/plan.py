"""Validation of the options of `reconstruct`, and estimation of the model that completes its settings."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cellkin import _core
from cellkin._util.formatting import format_list
from cellkin._util.names import get_name_buffers
from cellkin._util.paths import PathLike
from cellkin._util.validation import (
    validate_bool,
    validate_choice,
    validate_instance,
    validate_integer,
    validate_seed,
)
from cellkin.errors import InputError
from cellkin.io.costs import read_costs
from cellkin.io.newick import load_trees
from cellkin.reconstruction.generations import GenerationRule, find_capacity_violations, resolve_generations
from cellkin.reconstruction.method import ReconstructionSettings
from cellkin.reconstruction.parsimony import CostsLike, validate_costs
from cellkin.reconstruction.posterior import MAX_ESTIMATION_COLONIES, estimate_model
from cellkin.reconstruction.posterior_tables import compute_max_stored_draws
from cellkin.reconstruction.registry import METHOD_REGISTRY, resolve_method
from cellkin.reconstruction.sampler_settings import SamplerSettings
from cellkin.recording import Characters, Recording
from cellkin.site_models.model import Model
from cellkin.site_models.prior_matching import match_priors
from cellkin.site_models.priors import Priors, PriorsLike, read_priors
from cellkin.site_models.registry import SITE_MODELS
from cellkin.tree import Tree, Trees

MAX_BOOTSTRAP_REPLICATES = 100_000

type TopologyLike = Tree | Mapping[str, Tree] | PathLike

_MAX_ESTIMATION_WORK = 3000


@dataclass(frozen=True)
class ReconstructionPlan:
    """The validated options of a run.

    Attributes
    ----------
    settings
        The settings of the method. Their `model` is None if it has yet to be estimated.
    generations
        The number of synchronous divisions, if known.
    priors, fixed_parameters, site_model
        Constraints on model estimation.
    draw_count
        The number of posterior draws per colony to write to `samples.csv`, or 0.
    writes_ancestors
        Whether to write `ancestors.csv`.
    """

    settings: ReconstructionSettings
    generations: GenerationRule
    priors: Priors | None = None
    fixed_parameters: Mapping[str, float] | None = None
    draw_count: int = 0
    writes_ancestors: bool = False
    site_model: str | None = None

    @classmethod
    def from_options(
        cls,
        *,
        method: str,
        generations: GenerationRule,
        seed: int,
        bootstrap: int | None = None,
        binary: bool = False,
        metric: str | None = None,
        costs: CostsLike | PathLike = None,
        model: Model | PathLike | None = None,
        priors: PriorsLike | None = None,
        fixed: Mapping[str, float] | None = None,
        site_model: str | None = None,
        sampler: SamplerSettings | None = None,
        topology: TopologyLike | None = None,
        samples: int = 0,
        ancestors: bool = False,
    ) -> Self:
        """Validate the options of `reconstruct` or its command, and read the files that they name."""
        descriptor = resolve_method(method)
        if bootstrap is not None:
            bootstrap = validate_integer("bootstrap", bootstrap, 0, MAX_BOOTSTRAP_REPLICATES)
        # Disabling an option with 0 or False is valid for every method.
        method_options = {
            "bootstrap": bootstrap or None,
            "metric": metric,
            "costs": costs,
            "model": model,
            "priors": priors,
            "fixed": fixed,
            "site_model": site_model,
            "sampler": sampler,
            "topology": topology,
            "samples": samples or None,
            "ancestors": ancestors or None,
        }
        descriptor.validate_options(name for name, value in method_options.items() if value is not None)
        if model is not None and (priors is not None or fixed is not None):
            raise InputError(
                "priors and fixed constrain model estimation, which is skipped when model is given; "
                "omit priors and fixed, or omit model"
            )
        if topology is not None and generations is not None:
            raise InputError(
                "topology is dated in continuous time, so it cannot be combined with generations; omit one"
            )
        if site_model is not None:
            validate_choice("site_model", site_model, SITE_MODELS)
            if model is not None:
                raise InputError("model already names its site model; omit site_model, or omit model")
        settings = ReconstructionSettings(
            method=descriptor.name,
            seed=validate_seed(seed),
            bootstrap=bootstrap,
            binary=validate_bool("binary", binary),
            metric=metric,
            costs=validate_costs(read_costs(costs) if isinstance(costs, os.PathLike) else costs),
            model=model if isinstance(model, Model | None) else Model.load(model),
            sampler=None if sampler is None else validate_instance("sampler", sampler, SamplerSettings),
            topology=None if topology is None else load_trees(topology),
        )
        return cls(
            settings,
            generations,
            priors=None if priors is None else read_priors(priors),
            fixed_parameters=fixed,
            site_model=site_model,
            draw_count=validate_integer("samples", samples),
            writes_ancestors=ancestors,
        )

    @property
    def is_model_missing(self) -> bool:
        """Whether the method requires a model, and none was given."""
        return METHOD_REGISTRY[self.settings.method].requires_model and self.settings.model is None

    def adapt_to_input(self, colonies: Collection[str], cell_count: int) -> Self:
        """Limit the stored draws by the run's `cell_count`, and match the topology to its `colonies`."""
        settings = self.settings
        if METHOD_REGISTRY[settings.method].requires_model:
            settings = replace(settings, max_stored_draws=compute_max_stored_draws(cell_count))
        if settings.topology is not None:
            topology = settings.topology.match_colonies(colonies)
            if not (matched_colonies := [colony for colony in colonies if colony in topology]):
                raise InputError(
                    f"topology has trees named {format_list(list(topology))}, but the colonies are "
                    f"{format_list(list(colonies))}; name each tree after its colony"
                )
            # The copy has no source, so the run does not keep another reconstruction alive.
            trees = Trees.from_mapping({colony: topology[colony] for colony in matched_colonies})
            settings = replace(settings, topology=trees)
        return replace(self, settings=settings)

    def count_estimation_work(self, cell_count: int) -> int:
        """Count the cells whose reconstruction takes about as long as estimating a missing model."""
        return min(cell_count // 2, _MAX_ESTIMATION_WORK) if self.is_model_missing else 0

    def select_estimation_sample(self, recording: Recording) -> Recording:
        """Select the colonies from which to estimate the model: those with the lowest name hashes.

        This bottom-k sample is independent of colony order. It is also mergeable: sampling two concatenated
        samples gives the sample of both recordings, so a stream needs to keep only one.
        """
        generations = resolve_generations(recording, self.generations)
        hashes = _core.hash_names(get_name_buffers(recording.layout.colonies), self.settings.seed)
        colony_indices = np.argsort(hashes)
        is_oversized = np.isin(colony_indices, list(find_capacity_violations(recording, generations)))
        return recording.take(colony_indices[~is_oversized][:MAX_ESTIMATION_COLONIES])

    def estimate_model(self, sample: Recording, job: _core.Job) -> Model:
        generations = resolve_generations(sample, self.generations)
        return estimate_model(
            sample,
            generations,
            self.settings,
            job,
            priors=self.priors,
            fixed=self.fixed_parameters,
            site_model=self.site_model,
        )

    def describe_priors(self, sample: Recording) -> list[str]:
        """Say how the priors, if any, match the estimation sample."""
        if self.priors is None or not isinstance(sample, Characters):
            return []
        return [match_priors(self.priors, sample).description]

    def complete_settings(self, recording: Recording, job: _core.Job) -> ReconstructionSettings:
        """Return `settings`, with a model estimated from `recording` if one is missing."""
        if self.is_model_missing and len(sample := self.select_estimation_sample(recording)):
            return replace(self.settings, model=self.estimate_model(sample, job))
        return self.settings
