"""`Reconstruction`, the result of `reconstruct`."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from cellkin import _core
from cellkin._util.formatting import format_colony_count
from cellkin._util.resources import create_job
from cellkin._util.validation import validate_names
from cellkin.errors import InputError
from cellkin.io.results import Result
from cellkin.io.run_directory import RunDirectory
from cellkin.io.schema import declare_storage
from cellkin.io.site_tables import write_site_tables
from cellkin.reconstruction.generations import resolve_generations
from cellkin.reconstruction.method import ReconstructionSettings, is_enumerated
from cellkin.reconstruction.plan import ReconstructionPlan
from cellkin.reconstruction.posterior import infer_ancestral_states, sample_trees
from cellkin.reconstruction.posterior.traits import sample_trees_with_trait
from cellkin.reconstruction.posterior_tables import CELL_SCHEMA, CLADE_SCHEMA, select_stored_draws
from cellkin.recording import Recording
from cellkin.site_models.model import Model
from cellkin.tree import Trees, TreeSamples
from cellkin.tree.traits import DiscreteTrait, TraitDraws, TraitSamplerSettings


@dataclass(frozen=True, eq=False, repr=False)
class Reconstruction(Result, kind="reconstruction"):
    """Lineage trees, with the data and settings that are needed to sample their posterior.

    `reconstruct` and `load` return instances. The class implements `TreeSource`.

    Attributes
    ----------
    trees
        A mapping from colony to `Tree`. The support of an internal node is that of its clade.
    colonies
        One row per reconstructed colony: `colony`, `cells`, `method`, `confidence`, `confidence_kind`,
        `generations` if it was given, and then the statistics of the method.
    failures
        The `colony` and `reason` of each colony that could not be reconstructed.
    recording
        The input recording.
    settings
        The validated settings of the method.
    clade_table, cell_table
        The stored rows of `clades` and `cells`, or None if there are none.
    stored_draws
        The encoded posterior draws of each colony, which `samples` decodes, or None if there are none.

    Examples
    --------
    >>> result = ck.reconstruct(ck.Characters([[1, 0], [1, 2], [0, 3]]), generations=2)
    >>> result.colonies[["colony", "cells", "method"]]
       colony  cells     method
    0  colony      3  posterior
    """

    trees: Trees
    colonies: pd.DataFrame
    failures: pd.DataFrame
    recording: Recording
    settings: ReconstructionSettings
    clade_table: pd.DataFrame | None = field(default=None, metadata=declare_storage(name="clades"))
    cell_table: pd.DataFrame | None = field(default=None, metadata=declare_storage(name="cells"))
    stored_draws: pa.Table | None = field(default=None, metadata=declare_storage(name="draws"))

    def __post_init__(self) -> None:
        object.__setattr__(self, "trees", self.trees.with_source(self))

    def write_files(self, run: RunDirectory) -> None:
        """Stage the result, and the allele names and cassettes of its recording."""
        super().write_files(run)
        write_site_tables([self.recording], run)

    @property
    def method(self) -> str:
        """The name of the method that estimated `trees`."""
        return self.settings.method

    @property
    def clades(self) -> pd.DataFrame:
        """One row per internal node of the posterior's trees, if the run was not given `generations`.

        The columns are `colony`, `node` (the index in its tree), `cells`, `support`, `transfer_support`,
        `time` (as a fraction of the experiment), and the 95% interval `time_lower` to `time_upper`.
        """
        return CLADE_SCHEMA.empty_table().to_pandas() if self.clade_table is None else self.clade_table

    @cached_property
    def cells(self) -> pd.DataFrame:
        """One row per reconstructed cell: `colony`, `cell`, `doublet_probability`, `outlier_probability`.

        A probability is NaN if the method does not estimate it.
        """
        recording = self.recording.select(self.trees)
        if self.cell_table is not None and len(self.cell_table) == recording.offsets[-1]:
            return self.cell_table
        colonies = np.repeat(np.array(recording.colonies, object), recording.sizes)
        names = pd.DataFrame({"colony": colonies, "cell": recording.cells}, dtype=str)
        if self.cell_table is None:
            return names.reindex(columns=CELL_SCHEMA.names)
        return names.merge(self.cell_table, "left", on=["colony", "cell"])

    @cached_property
    def generations(self) -> dict[str, int] | None:
        """The number of synchronous divisions of each colony, or None if `generations` was not given."""
        if "generations" not in self.colonies:
            return None
        return dict(zip(self.colonies["colony"], self.colonies["generations"], strict=True))

    @property
    def model(self) -> Model:
        """The model of the posterior. After another method, it is estimated on first access."""
        model = self._posterior_settings.model
        if not isinstance(model, Model):
            raise InputError(
                "the reconstruction has no colonies to estimate a model from; select at least one"
            )
        return model

    def select(self, colonies: Iterable[str]) -> Reconstruction:
        """Restrict the reconstruction to some of its colonies.

        Parameters
        ----------
        colonies
            The colony names, in the order of the result.

        Returns
        -------
        Reconstruction
            The trees, table rows and recording of those colonies, with the same `settings` and no
            `failures`. Selecting all of `trees` in order returns this object itself.

        Raises
        ------
        InputError
            If a colony has no tree.

        Examples
        --------
        >>> recording = ck.simulate.colonies(3, seed=0).recording
        >>> ck.reconstruct(recording, method="nj", bootstrap=0).select(["colony2"])
        <Reconstruction: 1 colony by nj>
        """
        names = list(dict.fromkeys(validate_names("colonies", colonies)))
        if names == list(self.trees):
            return self
        trees = self.trees.select(names)
        row_indices = pd.Index(self.colonies["colony"]).get_indexer(pd.Index(names))
        return replace(
            self,
            trees=trees,
            colonies=self.colonies.iloc[row_indices].reset_index(drop=True),
            failures=self.failures.iloc[:0],
            recording=self.recording.select(names),
            clade_table=_select_rows(self.clade_table, names),
            cell_table=_select_rows(self.cell_table, names),
            stored_draws=None if self.stored_draws is None else select_stored_draws(self.stored_draws, names),
        )

    def samples(
        self, *, draws: int = 100, colonies: Iterable[str] | None = None, threads: int | None = None
    ) -> TreeSamples:
        """Draw trees from the posterior of each colony.

        Up to 200 draws come from the sample that gave the summary tree. The run stores that sample, so they
        need no MCMC. A colony of thousands of cells has as few as 32 distinct trees in it. More draws rerun
        the chains. Repeated calls return the same trees.

        Parameters
        ----------
        draws
            Number of draws per colony.
        colonies
            The colonies to sample. The default is every reconstructed colony.
        threads
            Number of threads. The default is the cores allocated to this process.

        Returns
        -------
        TreeSamples
            For each colony, the distinct trees and the fraction of the draws that gave each.

        Raises
        ------
        InputError
            If a colony is unknown, or the draws would exceed the size limit.

        Examples
        --------
        >>> result = ck.reconstruct(ck.Characters([[1, 0], [1, 2], [0, 3]]), generations=2)
        >>> trees, weights = result.samples(draws=20)["colony"]
        >>> round(float(weights.sum()), 6)
        1.0
        """
        recording = self.recording.select(self.trees if colonies is None else colonies)
        generations = resolve_generations(recording, self.generations)
        job = create_job(threads)
        return sample_trees(
            recording, generations, self._posterior_settings, job, draws=draws, stored_draws=self.stored_draws
        )

    def ancestral_states(self, *, threads: int | None = None) -> pd.DataFrame:
        """Infer the most probable state of each site at each internal node, under `model`.

        Parameters
        ----------
        threads
            Number of threads. The default is the cores allocated to this process.

        Returns
        -------
        pandas.DataFrame
            The columns `colony`, `node` (the index in its tree), `site`, `state` and `probability`. For
            counts, `state` is the number of collapsed integrations. For characters, -1 is an edit that no
            cell shows.

        Raises
        ------
        InputError
            If `threads` is invalid.

        Examples
        --------
        >>> result = ck.reconstruct(ck.Characters([[1, 0], [1, 2], [0, 3]]), generations=2)
        >>> list(result.ancestral_states())
        ['colony', 'node', 'site', 'state', 'probability']
        """
        recording = self.recording.select(self.trees)
        generations = resolve_generations(recording, self.generations)
        job = create_job(threads)
        return infer_ancestral_states(recording, self.trees, generations, self._posterior_settings, job)

    def sample_trees(
        self, colonies: Iterable[str], draw_count: int, *, threads: int | None = None
    ) -> TreeSamples:
        """Draw trees from the posterior. This is `samples` with the signature of `TreeSource`.

        Parameters
        ----------
        colonies
            The colonies to sample.
        draw_count
            Number of draws per colony.
        threads
            Number of threads. The default is the cores allocated to this process.

        Returns
        -------
        TreeSamples
            For each colony, the distinct trees and the fraction of the draws that gave each.

        Raises
        ------
        InputError
            If a colony is unknown, or the draws would exceed the size limit.

        Examples
        --------
        >>> result = ck.reconstruct(ck.Characters([[1, 0], [1, 2], [0, 3]]), generations=2)
        >>> list(result.sample_trees(["colony"], 10))
        ['colony']
        """
        return self.samples(draws=draw_count, colonies=validate_names("colonies", colonies), threads=threads)

    def sample_with_trait(
        self, colonies: Iterable[str], trait: DiscreteTrait, settings: TraitSamplerSettings, job: _core.Job
    ) -> TraitDraws:
        """Draw trees together with a discrete trait, for `switching.infer` and `analysis.count_transitions`.

        Parameters
        ----------
        colonies
            The colonies to sample.
        trait
            The observation of each leaf of their `trees`.
        settings, job
            The length of the run, and its threads and progress callback.

        Returns
        -------
        TraitDraws
            Draws of the trait's rates and histories, with the trees or with summaries of the histories.
        """
        trees = self.trees.select(colonies)
        recording = self.recording.select(trees)
        generations = resolve_generations(recording, self.generations)
        topology = self.settings.topology
        return sample_trees_with_trait(
            recording, generations, self.model, trees, topology, trait, settings, job
        )

    def is_enumerable(self, colonies: Iterable[str]) -> bool:
        """Test whether the posterior of some colonies is computed by enumeration, without MCMC.

        Parameters
        ----------
        colonies
            The colony names.

        Returns
        -------
        bool
            True if each of them has at most three synchronous generations.

        Raises
        ------
        InputError
            If a colony has no tree.

        Examples
        --------
        >>> recording = ck.Characters([[1, 0], [1, 2], [0, 3]])
        >>> ck.reconstruct(recording, method="nj", generations=2).is_enumerable(["colony"])
        True
        """
        selected_trees = self.trees.select(colonies)
        if self.generations is None:
            return False
        return is_enumerated(np.array([self.generations[colony] for colony in selected_trees], np.uint32))

    def estimate_division_count(self) -> float:
        """Estimate the duration of the experiment in cell cycles, which is the time scale of timed trees.

        Returns
        -------
        float
            The `divisions` parameter of `model`.

        Raises
        ------
        InputError
            If the run was given `generations`, so that its branch lengths already count divisions.

        Examples
        --------
        >>> recording = ck.Characters([[1, 0], [1, 2], [0, 3]])
        >>> ck.reconstruct(recording, fixed={"divisions": 2}).estimate_division_count()
        2.0
        """
        if self.generations is not None:
            raise InputError(
                "this run was given generations, so its division count is known; use .generations"
            )
        return self.model.parameters["divisions"]

    @cached_property
    def _posterior_settings(self) -> ReconstructionSettings:
        if self.settings.model is not None:
            return self.settings
        plan = ReconstructionPlan(ReconstructionSettings("posterior", self.settings.seed), self.generations)
        return plan.complete_settings(self.recording.select(self.trees), create_job())

    def __repr__(self) -> str:
        parts = [f"{format_colony_count(len(self.trees))} by {self.method}"]
        if not np.isnan(mean_confidence := self.colonies["confidence"].mean()):
            parts.append(f"mean confidence {mean_confidence:.2f}")
        if len(self.failures):
            parts.append(f"{len(self.failures):,} failed")
        return f"<Reconstruction: {', '.join(parts)}>"


def _select_rows(table: pd.DataFrame | None, colonies: list[str]) -> pd.DataFrame | None:
    """Select the rows of `colonies`, in that order."""
    if table is None:
        return None
    colony_indices = pd.Index(colonies).get_indexer(pd.Index(table["colony"]))
    rows = np.flatnonzero(colony_indices >= 0)
    return table.iloc[rows[np.argsort(colony_indices[rows], kind="stable")]].reset_index(drop=True)
