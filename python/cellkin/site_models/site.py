"""The parameters of a single site."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cellkin.io.storage import Record

type StateFrequencies = tuple[tuple[int, float], ...]


@dataclass(frozen=True)
class Site(Record, kind="reconstruction.site"):
    """The parameters of one site or barcode.

    Attributes
    ----------
    rate
        Edits of an intact target per unit of time.
    integrations
        The number of integrations of a barcode; 1 for a character.
    outcomes
        The ``(state, probability)`` of each edit outcome, in order of state. Empty if each colony has its
        own frequencies.
    misread_calls
        The ``(state, probability)`` of each call that a misread produces. Empty if it was not estimated.
    alleles
        The ``(state, allele name)`` of each of those edits. Empty if the recording had no allele names.
    """

    rate: float
    integrations: int = 1
    outcomes: StateFrequencies = ()
    misread_calls: StateFrequencies = ()
    alleles: tuple[tuple[int, str], ...] = ()


def name_alleles(site: Site, allele_names: Sequence[str]) -> Site:
    """Store the names of the edits that `site` has frequencies for. `allele_names` starts at state 1."""
    states = sorted({state for state, _ in (*site.outcomes, *site.misread_calls)})
    return replace(
        site,
        alleles=tuple((state, allele_names[state - 1]) for state in states if 0 < state <= len(allele_names)),
    )


def renumber_states(site: Site, allele_names: Sequence[str]) -> Site:
    """Convert the frequencies of `site` to the states of a recording with these `allele_names`.

    The alleles that the recording lacks keep their frequencies, under states that it does not use.
    """
    if not site.alleles or not allele_names:
        return site
    states_by_name = {name: state for state, name in enumerate(allele_names, 1)}
    new_states = {0: 0} | {
        state: states_by_name.setdefault(name, len(states_by_name) + 1) for state, name in site.alleles
    }

    def convert_frequencies(frequencies: StateFrequencies) -> StateFrequencies:
        return tuple(
            sorted((new_states[state], value) for state, value in frequencies if state in new_states)
        )

    return Site(
        site.rate,
        site.integrations,
        convert_frequencies(site.outcomes),
        convert_frequencies(site.misread_calls),
    )
