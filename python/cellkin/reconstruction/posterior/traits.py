"""Draws of the trees together with a discrete trait, which is one more partition of the likelihood."""

from cellkin import _core
from cellkin.recording import GenerationCounts, Recording, to_core_batch
from cellkin.site_models.model import Model, get_time_unit, to_core_model
from cellkin.tree import Trees, to_core_forest
from cellkin.tree.traits import DiscreteTrait, TraitDraws, TraitSamplerSettings


def sample_trees_with_trait(
    recording: Recording,
    generations: GenerationCounts,
    model: Model,
    point_estimates: Trees,
    topology: Trees | None,
    trait: DiscreteTrait,
    settings: TraitSamplerSettings,
    job: _core.Job,
) -> TraitDraws:
    """Run the joint sampler within `topology`. `point_estimates` has the colonies of `recording`."""
    arrays = _core.traits.sample_with_trees(
        to_core_batch(recording, generations),
        to_core_model(model, recording, generations),
        to_core_forest(point_estimates),
        None if topology is None else to_core_forest(topology.select(point_estimates)),
        trait,
        settings,
        job,
    )
    state_count = len(trait.is_allowed)
    return TraitDraws.from_arrays(arrays, list(point_estimates), state_count, get_time_unit(generations))
