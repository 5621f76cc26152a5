"""The result of `infer`."""

from dataclasses import dataclass, replace

import pandas as pd

from cellkin.errors import InputError
from cellkin.io.results import Result
from cellkin.tree import Trees

_MAX_REPR_ROW_COUNT = 30


@dataclass(frozen=True, eq=False, repr=False)
class Switching(Result, kind="switching"):
    """Rates of switching between cell states, with the fitted states of cells and ancestors.

    With a list of genes, or with groups, each table starts with the column `gene` or `group`.

    Attributes
    ----------
    rates
        One row per transition: `from, to, estimate, lower, upper, unit`. It is empty if the data determine no
        rates, and `notes` then gives the reason.
    states
        One row per `state`: its expected number of `cells`, its stationary proportion `share` and, for
        counts, the `mean` and `size` of its negative binomial distribution.
    cells
        One row per leaf of `trees`: `colony, cell`, its `count` or `label`, its most probable `state`, and
        one column of probabilities per state, such as `p_low`. The methods ``"pairs"`` and ``"decay"`` assign
        a cell by its own value only.
    trees
        The tree of each colony that has a measured cell. For a reconstruction, this is its point estimate.
    colonies
        One row per `colony`: its numbers of `cells` and of `measured` cells, whether its `tree` was
        ``"given"`` or summed over the ``"posterior"``, and the `efficiency` of that sum, which is the
        effective sample size as a fraction of the draws.
    unmatched
        The `colony` and `cell` of each cell that is `only_in` the ``"trees"`` or the ``"table"``.
    methods
        The rates of every method that was run. `degree` is 1 for sisters, 2 for first cousins, and so on, and
        0 for the likelihood.
    notes
        Diagnostics that qualify the rates.
    gene, method, level
        The arguments of `infer`. For several genes, `gene` is their number.
    unit
        ``"probability per generation"`` or ``"rate per unit of time"``.
    ancestors
        One row per internal node of `trees`: `colony`, the preorder index `node`, its `support`, and the
        state columns of `cells`, conditional on that tree. None if the likelihood was not fitted.
    log_likelihood
        The maximum log-likelihood, or None if the likelihood was not fitted.
    kinship, frequencies, misclassification, consistency
        The pair analysis of Frieda et al. (2017), or None if it was not run: the same-state frequency of each
        degree with its permutation test, the pair frequency matrices C, the misclassification matrix Q, and
        the p-value of the test that sisters and cousins give the same rates.
    models
        One row per fitted `model`: whether it is the `reported` one, its `parameters`, `log_likelihood` and
        `aic`, and the `p_value` of the likelihood ratio test between it and the model `reference`.
    stationarity
        One row per `state`, without the assumption of steady founders: its proportion among the `founders`,
        among the `observed` cells and in the `stationary` distribution, its `inflow` and `outflow` at the
        observed proportions, and the `p_value` of the hypothesis that the founders are steady.
    goodness_of_fit
        For each `statistic`, its `observed` value, its `expected` value with the range `lower` to `upper` in
        simulations of the fitted model, a `p_value`, and whether it is `reproduced`.
    heritability
        The reported `model`, the kind of its `intervals`, the `p_value` of the hypothesis that relatives are
        no more similar than unrelated cells, the false discovery rate `q_value` over genes, and the `notes`.
    division_rates
        With `state_growth`, the `estimate, lower, upper` of the division rate of each `state`.
    comparisons
        With `group_column`, for each transition and two groups `first` and `second`: the `ratio` of the rate
        in the first to that in the second, with `lower, upper, p_value, q_value`.
    failures
        The `gene` or `group` that has no rates, and the `reason`. None for one gene without groups.

    Examples
    --------
    >>> trees = ck.simulate.grow(ck.simulate.Synchronous(3), colonies=30)
    >>> table = ck.switching.simulate(trees, unit="generations")
    >>> result = ck.switching.infer(trees, table, gene="Esrrb", unit="generations")
    >>> list(result.cells.columns)
    ['colony', 'cell', 'count', 'state', 'p_low', 'p_high']
    """

    rates: pd.DataFrame
    states: pd.DataFrame
    cells: pd.DataFrame
    trees: Trees
    colonies: pd.DataFrame
    unmatched: pd.DataFrame
    methods: pd.DataFrame
    notes: tuple[str, ...]
    gene: str
    method: str
    unit: str
    level: float
    ancestors: pd.DataFrame | None = None
    log_likelihood: float | None = None
    kinship: pd.DataFrame | None = None
    frequencies: pd.DataFrame | None = None
    misclassification: pd.DataFrame | None = None
    consistency: float | None = None
    models: pd.DataFrame | None = None
    stationarity: pd.DataFrame | None = None
    goodness_of_fit: pd.DataFrame | None = None
    heritability: pd.DataFrame | None = None
    division_rates: pd.DataFrame | None = None
    comparisons: pd.DataFrame | None = None
    failures: pd.DataFrame | None = None

    def select(self, *, gene: str | None = None, group: str | None = None) -> Switching:
        """Restrict a result of several genes or groups to one of them, as the plots of states require.

        Parameters
        ----------
        gene, group
            The value to keep in the column of that name, which is then dropped.

        Returns
        -------
        Switching
            The rows of that gene or group.

        Raises
        ------
        InputError
            If the result has no such gene or group.

        Examples
        --------
        >>> trees = ck.simulate.grow(ck.simulate.Synchronous(3), colonies=30)
        >>> table = ck.switching.simulate(trees, unit="generations")
        >>> result = ck.switching.infer(trees, table, gene=["Esrrb", "true_state"], unit="generations")
        >>> result.select(gene="Esrrb").rates["from"].tolist()
        ['low', 'high']
        """
        result = self
        for column, value in (("gene", gene), ("group", group)):
            if value is None:
                continue
            if column not in self.states or value not in set(self.states[column]):
                raise InputError(f"the result has no {column} {value!r}; choose one from its table of states")
            tables = {
                name: table[table[column] == value].drop(columns=column).reset_index(drop=True)
                for name, table in vars(result).items()
                if isinstance(table, pd.DataFrame) and column in table
            }
            for name in ("cells", "states"):
                if len(tables[name]):
                    tables[name] = tables[name].dropna(axis=1, how="all")
            result = replace(result, **tables)  # type: ignore[arg-type]
        return replace(result, gene=gene or self.gene, trees=self.trees.select(result.colonies["colony"]))

    def __repr__(self) -> str:
        heading = f"Switching of {self.gene} ({self.method})"
        lines = [f"{heading}: no rates"]
        if len(self.rates):
            lines = [f"{heading}: {self.unit}, with {100 * self.level:g}% intervals"]
            lines.append(_format_table(self.rates.drop(columns="unit")))
        for title, table in (("Division rates", self.division_rates), ("Comparisons", self.comparisons)):
            if table is not None and len(table):
                lines += [f"{title}:", _format_table(table)]
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])


def _format_table(table: pd.DataFrame) -> str:
    text = table.head(_MAX_REPR_ROW_COUNT).to_string(index=False, float_format="{:.3g}".format)
    return text if len(table) <= _MAX_REPR_ROW_COUNT else f"{text}\n... {len(table):,} rows"
