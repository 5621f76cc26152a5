"""The assignment of a table of priors to the sites and states of a recording."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cellkin._util.formatting import format_list
from cellkin._util.names import get_natural_sort_key
from cellkin.errors import InputError
from cellkin.recording import UNEDITED, Characters
from cellkin.recording.parsers.sites import get_name_family
from cellkin.site_models.priors import Priors, resolve_estimate
from cellkin.tables.table import normalize_header


@dataclass(frozen=True)
class MatchedPriors:
    """The (state, probability) pairs of each site in order of state, and a sentence on how they matched."""

    outcomes: dict[str, tuple[tuple[int, float], ...]]
    description: str


def match_priors(priors: Priors, recording: Characters) -> MatchedPriors:
    """Assign the priors to sites. The probabilities of a site are scaled down if they sum to more than 1."""
    priors = resolve_estimate(priors, recording)
    assert priors.table is not None
    alleles = recording.layout.alleles
    if alleles and not priors.has_allele_names:
        raise InputError(
            f"{priors.source} numbers its states, but the recording has allele names, which each tool "
            "numbers "
            "differently; give priors as 'allele, freq', or use --priors estimate"
        )
    probabilities: dict[tuple[str, int], dict[str, float]] = defaultdict(dict)
    for label, position, outcome, probability in priors.table.itertuples(index=False, name=None):
        probabilities[label, position][outcome] = probability
    labels = list(dict.fromkeys(label for label, _ in probabilities))
    observed_states = _find_observed_states(recording)
    if labels == [""]:
        site_labels = dict.fromkeys(recording.sites, "")
        rule = "allele" if priors.has_allele_names else "state, the same at every site"
    else:
        site_labels, rule = _match_sites(priors, labels, recording, observed_states)
    cassettes = recording.cassettes
    if cassettes.empty and priors.table["position"].any():
        raise InputError(
            f"{priors.source} has positions in a cassette, but the recording has no cassettes; "
            "rename column 'position' to 'site' if it numbers the sites"
        )
    positions = dict(zip(cassettes["site"], cassettes["position"], strict=True))
    outcomes = {}
    covered_count = 0
    for site, label in site_labels.items():
        listed = probabilities.get((label, positions.get(site, 0))) or probabilities.get((label, 0), {})
        if alleles and site in alleles:
            pairs = [(state, listed[name]) for state, name in enumerate(alleles[site], 1) if name in listed]
        else:
            pairs = [(int(name), probability) for name, probability in listed.items() if name.isdecimal()]
        if pairs:
            total = max(float(np.cumsum([probability for _, probability in pairs])[-1]), 1)
            outcomes[site] = tuple(sorted((state, probability / total) for state, probability in pairs))
            covered_count += len(observed_states[site].intersection(dict(pairs)))
    edit_count = sum(map(len, observed_states.values()))
    if priors.has_allele_names and edit_count and not covered_count:
        raise InputError(
            f"{priors.source}: "
            f"none of its alleles ({format_list(priors.table['outcome'].tolist(), 3)}) is in the "
            "recording; spell them as the allele table does"
        )
    return MatchedPriors(
        outcomes,
        f"Matched {priors.source} by {rule}: {len(outcomes):,} of {len(recording.sites):,} sites, and "
        f"{covered_count:,} of {edit_count:,} observed edits.",
    )


def _match_sites(
    priors: Priors, labels: Sequence[str], recording: Characters, observed_states: Mapping[str, set[int]]
) -> tuple[dict[str, str], str]:
    """Return the label of each site that has one, and the name of the rule that paired them."""
    sites = recording.sites
    for normalize in (str, normalize_header):
        labels_by_key = {normalize(label): label for label in labels}
        site_keys = {normalize(site) for site in sites}
        is_unique = len(labels_by_key) == len(labels) and len(site_keys) == len(sites)
        is_positional = all(map(str.isdecimal, labels)) and not all(map(str.isdecimal, sites))
        if (
            is_unique
            and not is_positional
            and (labels_by_key.keys() <= site_keys or site_keys <= labels_by_key.keys())
        ):
            return {
                site: labels_by_key[normalize(site)] for site in sites if normalize(site) in labels_by_key
            }, "site name"
    if cassettes := recording.layout.cassettes:
        # A label may name a column of the allele table, which is a site of every integration.
        columns = {
            site: normalize_header(site.removeprefix(cassette)[1:]) for site, cassette in cassettes.items()
        }
        labels_by_key = {normalize_header(label): label for label in labels}
        if len(labels_by_key) == len(labels) and labels_by_key.keys() <= set(columns.values()):
            return {
                site: labels_by_key[key] for site, key in columns.items() if key in labels_by_key
            }, "site column"
        if list(cassettes.values()) == sorted(cassettes.values()) and len(set(cassettes.values())) > 1:
            raise InputError(
                f"{priors.source} numbers its sites ({format_list(labels, 3)}), but tools order the "
                "integrations of "
                "an allele table differently; "
                f"name the sites ({format_list(sites, 3)}), or use --priors estimate"
            )
    if all(map(str.isdecimal, labels)) and (
        matched := _match_positions(priors, labels, sites, observed_states)
    ):
        return matched
    if len(labels) == len(sites) and _can_match_by_order(labels, sites):
        ordered_sites, ordered_labels = (
            sorted(names, key=get_natural_sort_key)
            if _is_numbered_family(names) and _is_numbered_family(labels)
            else names
            for names in (sites, labels)
        )
        return dict(
            zip(ordered_sites, ordered_labels, strict=True)
        ), f"order ({ordered_labels[0]} is {ordered_sites[0]})"
    unknown = format_list([label for label in labels if label not in observed_states])
    raise InputError(
        f"{priors.source}: the recording has no sites {unknown}; use its names ({format_list(sites)})"
    )


def _can_match_by_order(labels: Sequence[str], sites: Sequence[str]) -> bool:
    """Return whether the labels are another numbering of the sites, not names of which some are wrong."""
    if set(map(normalize_header, labels)).isdisjoint(map(normalize_header, sites)):
        return _is_numbered_family(labels) or _is_numbered_family(sites) or len(sites) == 1
    if not (_is_numbered_family(labels) and _is_numbered_family(sites)):
        return False
    label_numbers, site_numbers = (sorted(map(_get_site_number, names)) for names in (labels, sites))
    return len(set(np.subtract(label_numbers, site_numbers))) == 1


def _match_positions(
    priors: Priors, labels: Sequence[str], sites: Sequence[str], observed_states: Mapping[str, set[int]]
) -> tuple[dict[str, str], str] | None:
    numberings = {"position from 0": dict(enumerate(sites))}
    if not priors.is_zero_based:
        numberings["position from 1"] = dict(enumerate(sites, 1))
        if _is_numbered_family(sites) and len(set(map(_get_site_number, sites))) == len(sites):
            numberings["the number in the site name"] = {_get_site_number(site): site for site in sites}
    assignments: dict[str, dict[str, str]] = {}
    for rule, numbering in numberings.items():
        if all(int(label) in numbering for label in labels):
            assignment = {numbering[int(label)]: label for label in labels}
            if assignment not in assignments.values():
                assignments[rule] = assignment
    rules = list(assignments)
    if len(rules) > 1:
        assert priors.table is not None
        listed = {
            str(label): set(pd.to_numeric(group, errors="coerce"))
            for label, group in priors.table.groupby("site")["outcome"]
        }
        # The right numbering lists every observed state, and leaves no edited site without priors.
        rules = [
            rule
            for rule, assignment in assignments.items()
            if all(
                states <= listed.get(assignment.get(site, ""), set())
                for site, states in observed_states.items()
            )
        ]
        if len(rules) != 1:
            first, second, *_ = assignments
            number = min(n for n in map(int, labels) if numberings[first][n] != numberings[second][n])
            raise InputError(
                f"{priors.source}: site {number} is {numberings[first][number]!r} by {first}, and "
                f"{numberings[second][number]!r} by {second}; replace the numbers by site names"
            )
    return (assignments[rules[0]], rules[0]) if rules else None


def _get_site_number(name: str) -> int:
    return int(re.findall(r"[0-9]+", name)[-1])


def _find_observed_states(recording: Characters) -> dict[str, set[int]]:
    observed_states: dict[str, set[int]] = {site: set() for site in recording.sites}
    for block in recording.blocks:
        for site_index, states in zip(block.site_indices, block.arrays["states"].T, strict=True):
            observed_states[recording.sites[site_index]].update(np.unique(states[states > UNEDITED]).tolist())
    return observed_states


def _is_numbered_family(names: Sequence[str]) -> bool:
    families = set(map(get_name_family, names))
    return len(families) == 1 and "#" in families.pop() and len(names) > 1
