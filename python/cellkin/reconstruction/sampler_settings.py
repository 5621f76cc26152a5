"""The MCMC settings of the posterior method."""

from dataclasses import dataclass

from cellkin._util.validation import validate_float, validate_integer
from cellkin.errors import InputError
from cellkin.io.storage import Record

MAX_CHAIN_COUNT = 64
MAX_SWEEP_COUNT = 1_000_000

_INTEGER_RANGES = {
    # Convergence is measured between chains, so it needs two.
    "chain_count": (2, MAX_CHAIN_COUNT),
    "burn_in_sweeps": (0, MAX_SWEEP_COUNT),
    "sampling_sweeps": (1, MAX_SWEEP_COUNT),
    "thinning_interval": (1, MAX_SWEEP_COUNT),
}


@dataclass(frozen=True, kw_only=True)
class SamplerSettings(Record, kind="reconstruction.sampler"):
    """MCMC settings of the posterior method, for ``reconstruct(sampler=...)``.

    A setting that is None takes its default, which depends on the size of each colony. The settings affect
    neither model estimation nor colonies of up to three generations, whose trees are enumerated.

    Parameters
    ----------
    chain_count
        Number of independent chains per colony, from 2 to 64.
    burn_in_sweeps
        Sweeps that each chain discards before it samples.
    sampling_sweeps
        Sweeps per chain between burn-in and the first convergence check.
    thinning_interval
        Sweeps between retained trees.
    max_disagreement
        Convergence threshold, from 0 to 1, on the ``chain_disagreement`` of a colony: the average standard
        deviation of split frequencies (ASDSF) with generations, and otherwise the excess
        distance between chains. The default is 0.05.

    Raises
    ------
    InputError
        If a setting is out of range, or `thinning_interval` exceeds `sampling_sweeps`.

    Examples
    --------
    >>> from cellkin.reconstruction.sampler_settings import SamplerSettings
    >>> SamplerSettings(chain_count=8, max_disagreement=0.01).chain_count
    8
    """

    chain_count: int | None = None
    burn_in_sweeps: int | None = None
    sampling_sweeps: int | None = None
    thinning_interval: int | None = None
    max_disagreement: float | None = None

    def __post_init__(self) -> None:
        for name, (minimum, maximum) in _INTEGER_RANGES.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, validate_integer(name, value, minimum, maximum))
        if self.max_disagreement is not None:
            object.__setattr__(
                self, "max_disagreement", validate_float("max_disagreement", self.max_disagreement, 0, 1)
            )
        if self.thinning_interval and self.sampling_sweeps and self.thinning_interval > self.sampling_sweeps:
            raise InputError(
                f"thinning_interval must be at most sampling_sweeps ({self.sampling_sweeps:,}), "
                f"or no tree is retained; got {self.thinning_interval:,}"
            )
