"""The distance methods of `reconstruct`: neighbor joining, UPGMA, and pairing per generation."""

from cellkin import _core
from cellkin.reconstruction.distance import resolve_metric
from cellkin.reconstruction.method import ChunkEstimates, ReconstructionSettings
from cellkin.recording import GenerationCounts, Recording, to_core_batch
from cellkin.tree import LengthUnit


def reconstruct_nj(
    recording: Recording, generations: GenerationCounts, settings: ReconstructionSettings, job: _core.Job
) -> ChunkEstimates:
    """Run neighbor joining, with the unedited founder as the outgroup."""
    return _run_distance_method("nj", recording, generations, settings, job)


def reconstruct_upgma(
    recording: Recording, generations: GenerationCounts, settings: ReconstructionSettings, job: _core.Job
) -> ChunkEstimates:
    """Run average-linkage clustering."""
    return _run_distance_method("upgma", recording, generations, settings, job)


def reconstruct_pairing(
    recording: Recording, generations: GenerationCounts, settings: ReconstructionSettings, job: _core.Job
) -> ChunkEstimates:
    """Pair sisters, then cousins, and so on. Without `generations`, use the minimum for each colony."""
    return _run_distance_method("pairing", recording, generations, settings, job)


def _run_distance_method(
    method: str,
    recording: Recording,
    generations: GenerationCounts,
    settings: ReconstructionSettings,
    job: _core.Job,
) -> ChunkEstimates:
    metric = resolve_metric(recording, settings.metric)
    batch = to_core_batch(recording, generations)
    estimates = _core.joining.reconstruct_colonies(
        batch, method, metric, settings.binary, settings.bootstrap, settings.seed, job
    )
    unit: LengthUnit = "distance" if generations is None and method != "pairing" else "generations"
    return ChunkEstimates(estimates, unit, "bootstrap")
