"""The MEMOIR experiment, with noise sources that can be enabled separately."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import pandas as pd

from cellkin._util.formatting import format_argument
from cellkin._util.validation import validate_choice, validate_instance
from cellkin.errors import InputError
from cellkin.io.results import Result
from cellkin.simulate.experiment import Experiment, Simulation
from cellkin.simulate.genealogies import Synchronous
from cellkin.simulate.readouts import SmFish
from cellkin.simulate.recorders import DEFAULT_VARIATION, Scratchpads, Variation

# The name and the description of each noise source.
NOISE_SOURCES = {
    "collapse": "scratchpads collapse at random",
    "grna": "the gRNA level varies between cells and colonies",
    "cas9": "the Cas9 level varies between cells and colonies",
    "expression": "the transcript count of a barcode varies between cells and colonies",
    "integrations": "several scratchpads share one barcode",
    "smfish": "colocalization has false positives and false negatives",
}

type NoiseSelection = str | Iterable[str]


@dataclass(frozen=True, eq=False, kw_only=True)
class NoiseLevels(Result, kind="simulation.levels"):
    """The magnitude of each noise source when it is enabled. `measure_noise` estimates them from data.

    Parameters
    ----------
    grna, cas9
        The variation of the gRNA and Cas9 levels.
    readout
        The transcript count distributions and the colocalization probabilities.
    measured
        The table of estimates that `measure_noise` adds, or None. It has one row per ``source`` (gRNA, Cas9
        or a barcode), with the ``mean``, the variance components (``variance_within``, ``variance_between``),
        the coefficients of variation (``within``, ``between``) and the marginal ``gamma_shape``.

    Raises
    ------
    InputError
        If `readout` is not `SmFish`.

    Examples
    --------
    >>> levels = ck.simulate.NoiseLevels(readout=ck.simulate.SmFish(mean=20))
    >>> ck.simulate.colonies(1, noise="none", levels=levels).recording.total[0, :3].tolist()
    [20, 20, 20]
    """

    grna: Variation = DEFAULT_VARIATION
    cas9: Variation = DEFAULT_VARIATION
    readout: SmFish = field(default_factory=SmFish)
    measured: pd.DataFrame | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        validate_instance("readout", self.readout, SmFish)


def parse_noise_sources(noise: NoiseSelection) -> frozenset[str]:
    """Return the enabled sources, from their names or from an expression such as "all-grna-cas9"."""
    if not isinstance(noise, Iterable):
        raise InputError(
            "noise must be a list of sources, or a string such as 'all' or 'collapse+smfish'; "
            f"got {format_argument(noise)}"
        )
    expression = noise if isinstance(noise, str) else "+".join(map(str, noise)) or "none"
    tokens = re.split(r"([+-])", "+" + expression.lower())
    enabled_sources: set[str] = set()
    for sign, term in zip(tokens[1::2], tokens[2::2], strict=True):
        name = validate_choice("each term of noise", term.strip(), ("all", "none", *NOISE_SOURCES))
        term_sources = set(NOISE_SOURCES) if name == "all" else {name} - {"none"}
        enabled_sources = enabled_sources | term_sources if sign == "+" else enabled_sources - term_sources
    return frozenset(enabled_sources)


def build_memoir_experiment(
    *,
    generations: int,
    barcodes: int,
    collapse: float,
    integrations: int,
    missing: int,
    noise: NoiseSelection,
    levels: NoiseLevels | None,
) -> Experiment:
    """Build the experiment that `colonies` simulates."""
    enabled_sources = parse_noise_sources(noise)
    levels = NoiseLevels() if levels is None else validate_instance("levels", levels, NoiseLevels)
    recorder = Scratchpads(
        barcodes=barcodes,
        collapse=collapse,
        integrations=integrations,
        grna=levels.grna if "grna" in enabled_sources else Variation(),
        cas9=levels.cas9 if "cas9" in enabled_sources else Variation(),
        stochastic="collapse" in enabled_sources,
    )
    readout = levels.readout
    if "integrations" not in enabled_sources:
        recorder = replace(recorder, integrations=1)
    if "expression" not in enabled_sources:
        readout = replace(readout, shape=None, between=0.0)
    if "smfish" not in enabled_sources:
        readout = replace(readout, intact=1.0, collapsed=0.0)
    return Experiment(Synchronous(generations), recorder, readout, missing=missing)


def colonies(
    n: int,
    *,
    seed: int = 0,
    generations: int = 3,
    barcodes: int = 13,
    collapse: float = 0.1,
    integrations: int = 2,
    missing: int = 0,
    noise: NoiseSelection = "all",
    levels: NoiseLevels | None = None,
    threads: int | None = None,
) -> Simulation:
    """Simulate MEMOIR colonies. The defaults follow Frieda et al. (2017).

    Parameters
    ----------
    n
        The number of colonies.
    seed
        The random seed.
    generations
        The number of synchronous divisions.
    barcodes
        The number of distinct barcodes.
    collapse
        The mean probability that an intact scratchpad collapses in one generation.
    integrations
        The number of scratchpads per barcode.
    missing
        The number of cells that are removed from every colony.
    noise
        The enabled noise sources, among ``collapse``, ``grna``, ``cas9``, ``expression``, ``integrations``
        and ``smfish``: a list, or an expression such as ``"collapse+smfish"``, ``"all-expression"`` or
        ``"none"``. ``"collapse"`` alone gives ideal scratchpads.
    levels
        The magnitudes of those sources, such as `measure_noise` returns.
    threads
        The number of threads. The default is the number of cores allocated to this process.

    Returns
    -------
    Simulation
        A recording of `Counts`, and the true trees.

    Raises
    ------
    InputError
        If an argument is invalid, or the simulation exceeds a size or memory limit.

    References
    ----------
    Frieda et al. (2017). doi:10.1038/nature20777

    Examples
    --------
    >>> ck.simulate.colonies(5, barcodes=20, noise="all-expression").recording.total.shape
    (40, 20)
    """
    experiment = build_memoir_experiment(
        generations=generations,
        barcodes=barcodes,
        collapse=collapse,
        integrations=integrations,
        missing=missing,
        noise=noise,
        levels=levels,
    )
    return experiment.simulate_colonies(range(experiment.resolve_colony_count(n, "n")), seed, threads)
