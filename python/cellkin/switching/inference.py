"""`infer`: switching rates from trees and one measurement per cell."""

import os
import warnings
from collections.abc import Iterable, Sequence

from cellkin._util.formatting import format_argument
from cellkin._util.progress import ProgressCallback
from cellkin._util.validation import validate_bool, validate_instance, validate_names
from cellkin.errors import InputError, NoEstimateWarning, UncertainTreeWarning
from cellkin.io.anndata_source import is_anndata
from cellkin.io.annotations import AnnotationSource, read_annotations
from cellkin.io.treedata.trees import trees_from_treedata
from cellkin.switching.batch import analyze_genes
from cellkin.switching.expression import Expression
from cellkin.switching.lineage import UNCERTAIN_TREES_NOTE, resolve_lineage
from cellkin.switching.result import Switching
from cellkin.switching.settings import (
    MAX_PROFILED_GENE_COUNT,
    RateUnit,
    SwitchingSettings,
    TimeScale,
    parse_transitions,
)
from cellkin.tree import TreeSource
from cellkin.tree.resolution import TreesLike


def infer(
    lineage: TreeSource | TreesLike,
    expression: AnnotationSource,
    *,
    gene: str | Sequence[str] | None,
    unit: RateUnit | None = None,
    method: str = "likelihood",
    level: float = 0.95,
    states: int | None = None,
    labels: bool | None = None,
    layer: str | None = None,
    group_column: str | None = None,
    founders: str = "auto",
    founder_state: str | None = None,
    forbidden_transitions: Iterable[Sequence[str]] | None = None,
    state_growth: bool = False,
    duration: float | None = None,
    generation_time: float | None = None,
    true_trees: TreesLike | None = None,
    trust_trees: bool = False,
    all_methods: bool = False,
    degree: int | None = None,
    resamples: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: ProgressCallback | None = None,
) -> Switching:
    """Estimate the rates at which cells switch between states.

    States follow a Markov chain along each tree, from the state of its founder. Each leaf has an observed
    state label, or a count from the negative binomial distribution of its state.

    Parameters
    ----------
    lineage
        A `Reconstruction` or another `TreeSource`, whose trees are inferred jointly with the states. Or a
        `Tree`, or a mapping from colony to `Tree`, which is treated as true unless it is the `trees` of a
        reconstruction.
    expression
        A DataFrame or table file with the columns `colony, cell, <gene>`, or an AnnData or its file. A
        blank is an unmeasured cell.
    gene
        The name of the column or gene that holds raw transcript counts or state labels. Or a list of names,
        or None for every gene of an AnnData and every column of a table. The tables of the result then have
        a column `gene`.
    unit
        Required with given trees: ``"generations"`` if each branch is one generation or its length is a
        number of generations, or ``"time"`` if branch lengths are times.
    method
        ``"likelihood"``, or one of the estimators of Frieda et al. (2017): ``"pairs"`` (a matrix root) or
        ``"decay"``. Those two give probabilities per generation, from pairs of relatives.
    level
        Confidence level of the intervals, in (0, 1).
    states
        Number of states to fit to counts, from 2 to 20. By default 2, provided that their mixture is bimodal
        or well separated.
    labels
        Whether `gene` holds state labels. By default, it does if it contains no numbers.
    layer
        The layer of an AnnData that holds the raw counts, or ``"raw"``. By default, `X`.
    group_column
        A column with the condition of each colony. Each condition gets its own fit, and
        `Switching.comparisons` has the ratios of their rates.
    founders
        ``"steady"`` if the founders have the stationary distribution of the rates, or ``"free"`` to estimate
        their distribution. By default the data choose among those two and founders that all have one state.
    founder_state
        The state of every founder, as after a cell sort.
    forbidden_transitions
        The transitions whose rate is 0, as in ``[("high", "low")]``.
    state_growth
        Whether each state has its own division rate. This requires binary trees in time.
    duration
        Duration of the experiment, for trees whose branch lengths are fractions of it.
    generation_time
        Duration of one cell cycle. It converts generations to time and, for a timed reconstruction, can
        replace `duration`.
    true_trees
        Known trees, as from time-lapse imaging, that replace the reconstruction for their colonies.
    trust_trees
        Whether to treat the best trees of a reconstruction as true. This is faster, and inflates the rates.
    all_methods
        Whether to run every method, for `Switching.methods` and `Switching.kinship`, and to add one-way
        switching and state-dependent growth to `Switching.models`.
    degree
        The relatives from which ``"pairs"`` and ``"decay"`` report rates: 1 for sisters, 2 for first cousins,
        and at most 8. By default, the highest degree up to 3 that the trees have.
    resamples
        Number of bootstrap replicates and of permutations in the pair analysis, from 20 to 20,000. By default
        1,000, decreasing to 200 between 10,000 and 50,000 measured cells.
    seed
        Seed of the joint sampler, the goodness-of-fit simulations and the pair analysis.
    threads
        Number of threads. By default, the number of cores allocated to the process.
    progress
        A function that is called with the completed fraction of the work.

    Returns
    -------
    Switching
        The rates with their intervals, and the state probabilities of cells and ancestors.

    Raises
    ------
    InputError
        If an option is invalid, the options do not determine the time scale of the trees, a count is not a
        nonnegative integer, or no colony has two measured cells.

    Warns
    -----
    NoEstimateWarning
        If the data determine no rates, so that `Switching.rates` is empty.
    UncertainTreeWarning
        If there are rates, and given trees with support below 1 were treated as true.

    References
    ----------
    Frieda et al. (2017). Nature 541:107, supplementary information, section 4.

    Examples
    --------
    >>> trees = ck.simulate.grow(ck.simulate.Synchronous(3), colonies=300)
    >>> table = ck.switching.simulate(trees, unit="generations", rates=(0.2, 0.1))
    >>> result = ck.switching.infer(trees, table, gene="Esrrb", unit="generations")
    >>> result.rates[["from", "to", "estimate"]].round(1)
       from    to  estimate
    0   low  high       0.2
    1  high   low       0.1
    """
    if not isinstance(gene, str | Iterable | None):
        raise InputError(
            f"gene must be the name of a column, or a list of names; got {format_argument(gene)}"
        )
    genes = None if gene is None else list(dict.fromkeys(validate_names("gene", gene)))
    group_columns = [] if group_column is None else [validate_instance("group_column", group_column, str)]
    annotations = read_annotations(
        expression, genes and [*genes, *group_columns], layer=layer, parameter_name="the expression table"
    )
    if genes is None:
        genes = annotations.gene_names or [name for name in annotations.columns if name != group_column]
    if not genes:
        raise InputError("there is no gene to analyze; pass the name of at least one column")
    settings = SwitchingSettings(
        method=method,
        level=level,
        state_count=states,
        has_labels=labels,
        founders=founders,
        founder_state=founder_state,
        forbidden_transitions=parse_transitions(forbidden_transitions),
        state_growth=state_growth,
        group_column=group_column,
        has_gene_list=not isinstance(gene, str),
        uses_profiles=len(genes) <= MAX_PROFILED_GENE_COUNT,
        all_methods=all_methods,
        degree=degree,
        resample_count=resamples,
        seed=seed,
        threads=threads,
        progress=progress,
    )
    time_scale = TimeScale(unit, duration, generation_time)
    if not isinstance(lineage, str | os.PathLike) and is_anndata(lineage):
        lineage = trees_from_treedata(lineage)
    resolved = resolve_lineage(
        lineage, true_trees, time_scale, trust_trees=validate_bool("trust_trees", trust_trees)
    )
    result = analyze_genes(
        resolved, Expression.from_annotations(annotations, resolved.nodes), genes, settings
    )
    if result.rates.empty or UNCERTAIN_TREES_NOTE in result.notes:
        category = NoEstimateWarning if result.rates.empty else UncertainTreeWarning
        warnings.warn(" ".join(result.notes), category, stacklevel=2)
    return result
