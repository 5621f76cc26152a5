"""The readout of recorders with one state per site: CRISPR, PEtracer, DNA Typewriter, intMEMOIR."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from cellkin._util.arrays import as_array
from cellkin._util.validation import validate_bool
from cellkin.errors import InputError
from cellkin.recording.base import Recording
from cellkin.recording.blocks import ArrayBlock
from cellkin.recording.layout import (
    DEFAULT_COLONY,
    RecordingLayout,
    build_single_colony_layout,
    validate_entries,
)
from cellkin.recording.parsers.detection import parse_frame
from cellkin.recording.parsers.options import ReadOptions
from cellkin.recording.parsers.states import SymbolTable, build_ambiguous_table
from cellkin.recording.symbols import MISSING, UNREADABLE

_INVALID_STATE = "{} is not a state; use 0 for unedited, -1 for missing and 1, 2, ... for edits"


class Characters(Recording):
    """A character matrix: 0 is unedited, -1 is missing, and a positive integer identifies an edit.

    Parameters
    ----------
    states
        The cells-by-sites matrix of one colony. The index and columns of a DataFrame name the cells and
        sites. A tuple of states is an ambiguous entry.
    colony
        The name of the colony.

    Raises
    ------
    InputError
        If an entry is not a state, or a name is repeated.

    Examples
    --------
    >>> ck.Characters([[1, 0], [1, 2], [0, -1]])
    <Characters: 1 colony, 3 cells, 2 sites>
    """

    ARRAY_NAMES: ClassVar[tuple[str, ...]] = ("states", "scores")

    _shared_alphabet = False

    def __init__(self, states: ArrayLike | pd.DataFrame, *, colony: str = DEFAULT_COLONY) -> None:
        layout, values = build_single_colony_layout("states", states, colony)
        if values.dtype.kind in "iu":
            matrix = np.where((values >= MISSING) & (values < 2**31), values.astype(np.int32), UNREADABLE)
        else:
            codes, symbols = pd.factorize(pd.Series(values.ravel()).map(str, na_action="ignore").fillna(""))
            symbol_table = SymbolTable.from_symbols(list(symbols), None, is_text=False)
            matrix = symbol_table.states[codes].reshape(values.shape)
            entries, candidates = symbol_table.expand_candidates(codes)
            rows, columns = np.divmod(entries, values.shape[1])
            layout = replace(layout, ambiguous=build_ambiguous_table(rows, columns, candidates, layout.sites))
        validate_entries(layout, matrix == UNREADABLE, values, _INVALID_STATE)
        self._initialize(layout, [ArrayBlock.from_dense({"states": matrix.astype(np.int32)})])

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        *,
        unedited: str | int | None = None,
        sites: Sequence[str] | None = None,
        colony_column: str | None = None,
    ) -> Characters:
        """Parse a table in the wide, packed or long layout.

        Parameters
        ----------
        frame
            The table. Its layouts are those of `read_recording`.
        unedited, sites, colony_column
            As in `read_recording`.

        Returns
        -------
        Characters

        Raises
        ------
        InputError
            If an entry is invalid, or the table can be read in more than one way.

        Examples
        --------
        >>> frame = pd.DataFrame({"cellBC": ["a", "b"], "intBC": "G", "r1": ["None", "12:3D"]})
        >>> ck.Characters.from_frame(frame).alleles
           site  state allele
        0  G_r1      1  12:3D
        """
        parsed = parse_frame(
            frame, ReadOptions.from_arguments(unedited, sites, colony_column), is_counts=False
        )
        return cls.from_blocks(parsed.layout, parsed.blocks).with_shared_alphabet(parsed.has_shared_alphabet)

    @property
    def states(self) -> NDArray[np.int32]:
        """The state of each cell at each site. An ambiguous entry is missing here; see `ambiguous_states`."""
        return self.arrays["states"]

    @property
    def scores(self) -> NDArray[np.float32] | None:
        """An imaging recorder's log-likelihoods, of shape (cells, sites, states), with NaN for none."""
        return self.arrays["scores"] if "scores" in self.blocks[0].arrays else None

    @property
    def shared_alphabet(self) -> bool:
        """Whether a state at a site is the same edit in every colony."""
        return self._shared_alphabet

    @property
    def alleles(self) -> pd.DataFrame:
        """The name of each edit that was read as text: `site`, `state`, `allele`."""
        names_by_site = self.layout.alleles or {}
        rows = [(site, *pair) for site in self.sites for pair in enumerate(names_by_site.get(site, ()), 1)]
        table = pd.DataFrame(rows, columns=["site", "state", "allele"])
        return table.astype({"site": str, "state": np.int64, "allele": str})

    @property
    def cassettes(self) -> pd.DataFrame:
        """The sites whose cassette (integration or tape) is known: `site`, `cassette`, `position` from 1."""
        cassettes = self.layout.cassettes or {}
        rows = [(site, cassettes[site]) for site in self.sites if site in cassettes]
        table = pd.DataFrame(rows, columns=["site", "cassette"], dtype=str)
        return table.assign(position=table.groupby("cassette").cumcount() + 1)

    @property
    def ambiguous_states(self) -> pd.DataFrame:
        """One row per candidate state of each ambiguous entry: `colony`, `cell`, `site`, `state`."""
        if (ambiguous := self.layout.ambiguous) is None:
            return pd.DataFrame(columns=["colony", "cell", "site", "state"])
        identifiers = self._build_identifier_table().iloc[ambiguous["row"]].reset_index(drop=True)
        return pd.concat([identifiers, ambiguous[["site", "state"]]], axis=1)

    def get_allele_names(
        self, site_indices: NDArray[np.integer], states: NDArray[np.integer]
    ) -> NDArray[np.object_]:
        """Return the allele name of each state at its site: "None" if unedited, and "" if it has no name."""
        site_names = list(map(self._list_allele_names, self.sites))
        lengths = np.array([len(names) for names in site_names])
        names = np.array([name for names in site_names for name in names], object)
        offsets = np.where(states + 1 < lengths[site_indices], states + 1, 0)
        return np.asarray(names[(np.cumsum(lengths) - lengths)[site_indices] + offsets])

    def replace_states_by_alleles(self, states: pd.DataFrame) -> pd.DataFrame:
        """Convert a table with one column per site. Sites without allele names keep their numbers."""
        alleles = self.layout.alleles or {}
        columns = {
            site: np.array([*self._list_allele_names(str(site)), ""], object).take(
                values.to_numpy() + 1, mode="clip"
            )
            if site in alleles
            else values
            for site, values in states.items()
        }
        return pd.DataFrame(columns, states.index)

    def _list_allele_names(self, site: str) -> tuple[str, ...]:
        """List the names of the states of `site`, from -1 (missing) on."""
        alleles = self.layout.alleles or {}
        return ("", "None", *alleles[site]) if site in alleles else ("",)

    def count_site_entries(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Count the observed entries and the edited entries of each site."""
        observed_counts = np.zeros(len(self.sites), np.int64)
        edited_counts = np.zeros(len(self.sites), np.int64)
        for block in self.blocks:
            observed_counts[block.site_indices] += (block.arrays["states"] != MISSING).sum(axis=0)
            edited_counts[block.site_indices] += (block.arrays["states"] > 0).sum(axis=0)
        return observed_counts, edited_counts

    def with_shared_alphabet(self, shared: bool = True) -> Self:
        """Declare whether a state at a site is the same edit in every colony.

        Parameters
        ----------
        shared
            The new value of `shared_alphabet`.

        Returns
        -------
        Characters

        Examples
        --------
        >>> ck.Characters([[0, 1]]).with_shared_alphabet().shared_alphabet
        True
        """
        recording = self.from_blocks(self.layout, self.blocks)
        recording._shared_alphabet = validate_bool("shared", shared)  # noqa: SLF001
        return recording

    def with_scores(self, scores: ArrayLike) -> Self:
        """Attach an imaging recorder's log-likelihoods, which the posterior uses in place of the calls.

        Parameters
        ----------
        scores
            An array of shape (cells, sites, states), in which state 0 is unedited. NaN keeps the call.

        Returns
        -------
        Characters

        Raises
        ------
        InputError
            If the shape does not match the recording.

        Examples
        --------
        >>> ck.Characters([[0, 1]]).with_scores(np.zeros((1, 2, 2))).scores.shape
        (1, 2, 2)
        """
        array = as_array("scores", scores, np.float32).copy()
        state_count = self.states.max() + 1
        if array.ndim != 3 or array.shape[:2] != self.states.shape or array.shape[2] < state_count:
            cell_count, site_count = self.states.shape
            raise InputError(
                f"scores must be {cell_count} cells by {site_count} sites by at least {state_count} states; "
                f"got shape {array.shape}"
            )
        return self.replace_data(
            self.layout, [ArrayBlock.from_dense({"states": self.states, "scores": array})]
        )

    def to_frame(self, *, alleles: bool = False) -> pd.DataFrame:
        """Return the recording in the wide layout, which `Characters.from_frame` reads.

        Parameters
        ----------
        alleles
            Whether to write allele names in place of their states, with ``"None"`` for unedited.

        Returns
        -------
        pandas.DataFrame
            `colony`, `cell`, one column per site, and the metadata. An ambiguous entry is written ``1|2``.

        Examples
        --------
        >>> ck.Characters(pd.DataFrame({"r1": [1, (1, 2)]}, ["a", "b"])).to_frame()
           colony cell   r1
        0  colony    a    1
        1  colony    b  1|2
        """
        format_states = self.replace_states_by_alleles if validate_bool("alleles", alleles) else pd.DataFrame
        matrix = format_states(pd.DataFrame(self.states, columns=list(self.sites)))
        if self.layout.ambiguous is not None:
            for key, entries in self.layout.ambiguous.groupby("site"):
                site = str(key)
                candidates = format_states(entries.set_index("row")["state"].to_frame(site))[site]
                joined = candidates.astype(str).groupby(level=0).agg("|".join)
                matrix[site] = matrix[site].astype(object).mask(matrix.index.isin(joined.index), joined)
        metadata = self.metadata
        return pd.concat([metadata.iloc[:, :2], matrix, metadata.iloc[:, 2:]], axis=1)

    def replace_data(self, layout: RecordingLayout, blocks: Sequence[ArrayBlock]) -> Self:
        """Create a recording with the same `shared_alphabet` as this one."""
        return super().replace_data(layout, blocks).with_shared_alphabet(self.shared_alphabet)
