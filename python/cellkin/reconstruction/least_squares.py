"""The synchronous tree whose lineage distances best fit the Hamming distances (Frieda et al. 2017)."""

from cellkin import _core
from cellkin.errors import InputError
from cellkin.reconstruction.method import ChunkEstimates, ReconstructionSettings
from cellkin.recording import GenerationCounts, Recording, to_core_batch


def reconstruct_least_squares(
    recording: Recording, generations: GenerationCounts, settings: ReconstructionSettings, job: _core.Job
) -> ChunkEstimates:
    """Search exhaustively up to 3 generations, and by hill climbing from the pairing tree up to 12."""
    estimates = build_least_squares_method(generations, settings).estimate_trees(
        to_core_batch(recording, generations), job, seed=settings.seed, replicate_count=settings.bootstrap
    )
    return ChunkEstimates(estimates, "generations", "bootstrap")


def build_least_squares_method(
    generations: GenerationCounts, settings: ReconstructionSettings
) -> _core.parsimony.OptimalityMethod:
    if generations is None:
        raise InputError(
            "least-squares fits only synchronous trees; set generations, or choose another method"
        )
    if settings.metric not in (None, "hamming"):
        raise InputError(f"metric must be 'hamming' for least-squares; got {settings.metric!r}. Omit metric")
    return _core.parsimony.OptimalityMethod.new_least_squares()
