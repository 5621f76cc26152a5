"""Bayesian inference of lineage trees. docs/posterior.md describes the model."""

from cellkin.reconstruction.posterior.estimation import MAX_ESTIMATION_COLONIES, estimate_model
from cellkin.reconstruction.posterior.inference import (
    PosteriorDraws,
    SamplerStatistics,
    infer_ancestral_states,
    reconstruct_posterior,
    run_sampler,
    sample_trees,
)

__all__ = [
    "MAX_ESTIMATION_COLONIES",
    "PosteriorDraws",
    "SamplerStatistics",
    "estimate_model",
    "infer_ancestral_states",
    "reconstruct_posterior",
    "run_sampler",
    "sample_trees",
]
