"""A reference implementation of the posterior: dense matrices, enumeration and forward simulation.

A tree is a cell index, or `(height, left, right)`. A height is a number of grid steps before the end.
"""

from collections import Counter
from functools import cache
from itertools import count, permutations, product
from typing import NamedTuple

import numpy as np
from scipy import integrate, linalg, stats

from cellkin.site_models.model import Model
from cellkin.site_models.parameters import PARAMETERS
from cellkin.site_models.registry import SITE_MODELS
from cellkin.site_models.site import Site

IRREGULAR_CYCLE_FRACTION = 0.02


class Component(NamedTuple):
    """An independent Markov process that starts in state 0."""

    rate_matrix: np.ndarray
    # Cells by states.
    tip_likelihoods: np.ndarray


def build_model(site_model, unit, sites, **values):
    """Build a model without outliers, doublets or variation in rates, unless `values` has them."""
    spec = SITE_MODELS[site_model]
    parameters = {name: PARAMETERS[name].default for name in spec.list_parameter_names(unit)}
    for name in parameters:
        if name in ("outliers", "doublets", "growth_change") or (
            name.endswith("_spread") and name != "cycle_spread"
        ):
            parameters[name] = 0
    return Model(spec.readout, unit, parameters | values, sites, site_model=site_model)


def sample_sites(names, outcome_count, rng, rate=0.3):
    def sample_site():
        frequencies = rng.dirichlet(np.full(outcome_count, 3.0)).tolist()
        return Site(rate * rng.uniform(0.5, 1.5), outcomes=tuple(enumerate(frequencies, 1)))

    return {name: sample_site() for name in names}


def get_height(tree):
    return tree[0] if isinstance(tree, tuple) else 0


@cache
def get_cells(tree):
    return get_cells(tree[1]) | get_cells(tree[2]) if isinstance(tree, tuple) else frozenset([tree])


def join_subtrees(height, children):
    """Return the parent of the children that are not None, or the only such child."""
    children = sorted(
        (child for child in children if child is not None), key=lambda child: min(get_cells(child))
    )
    return (height, *children) if len(children) == 2 else next(iter(children), None)


def relabel_cells(tree, labels):
    if isinstance(tree, tuple):
        return join_subtrees(tree[0], [relabel_cells(child, labels) for child in tree[1:]])
    return labels[tree]


def get_clade_heights(tree):
    """Return the height of each clade, including the root."""
    if not isinstance(tree, tuple):
        return {}
    return {get_cells(tree): tree[0]} | get_clade_heights(tree[1]) | get_clade_heights(tree[2])


def convert_to_tuples(tree, steps_per_unit):
    """Convert a binary `Tree`, which may have unary nodes, and whose leaf names are cell indices."""
    distances = tree.root_distance
    heights = np.rint((distances.max() - distances) * steps_per_unit).astype(int).tolist()
    children = [[] for _ in heights]
    for node, (name, parent) in reversed(list(enumerate(zip(tree.names, tree.parent.tolist(), strict=True)))):
        subtree = join_subtrees(heights[node], children[node]) if children[node] else int(name)
        children[parent].append(subtree)
    return subtree


def compute_scaled_height(model, origin_height, height):
    """Integrate the relative edit rate from `height` to the end. A synchronous stem is one step long."""
    fade = model.parameters["fade"]
    step_count = origin_height - 1 if model.unit == "generations" else origin_height
    time_fraction = min(height, step_count) / step_count
    fraction = np.expm1(fade * time_fraction) / np.expm1(fade) if fade else time_fraction
    if model.unit == "fraction":
        return fraction
    return step_count * fraction + model.parameters["stem"] * (height == origin_height)


def compute_colocalization_probability(parameters, intact_fraction):
    return (
        intact_fraction * parameters["intact_colocalization"]
        + (1 - intact_fraction) * parameters["collapsed_colocalization"]
    )


def build_barcode_component(model, site, total, colocalized):
    """The state is the number of collapsed integrations."""
    collapse_rates = site.rate * np.arange(site.integrations, -1, -1.0)

    @cache
    def compute_likelihood(total, colocalized, collapsed_count):
        def compute_binomial(intact_fraction):
            probability = compute_colocalization_probability(model.parameters, intact_fraction)
            return probability**colocalized * (1 - probability) ** (total - colocalized)

        if collapsed_count in (0, site.integrations):
            return compute_binomial(float(collapsed_count == 0))
        shapes = (
            np.array([site.integrations - collapsed_count, collapsed_count])
            * model.parameters["expression_shape"]
        )
        fractions = np.linspace(0, 1, 401)
        return integrate.simpson(
            compute_binomial(fractions) * stats.beta.pdf(fractions, *shapes), x=fractions
        )

    tip_likelihoods = [
        [compute_likelihood(*counts, state) for state in range(site.integrations + 1)]
        for counts in zip(total, colocalized, strict=True)
    ]
    return Component(np.diag(collapse_rates[:-1], 1) - np.diag(collapse_rates), np.array(tip_likelihoods))


def build_cassette_component(model, sites, calls, scores=None):
    """The states are the joint states of the sites, and lastly the silenced cassette."""
    parameters = model.parameters
    rate_matrix = np.zeros((1, 1))
    tip_likelihoods = np.ones((len(calls), 1))
    for column, site in enumerate(sites):
        frequencies = np.array([0, *dict(site.outcomes).values()])
        identity = np.eye(len(frequencies))
        site_rates = site.rate * np.outer(identity[0], frequencies - identity[0])
        rate_matrix = np.kron(rate_matrix, identity) + np.kron(np.eye(len(rate_matrix)), site_rates)
        confusion_matrix = (1 - parameters["misread"]) * identity + parameters["misread"] * (
            identity[0] + frequencies
        ) / 2
        call_likelihoods = identity[calls[:, column]] if scores is None else np.exp(scores[:, column])
        site_likelihoods = np.where(calls[:, [column]] < 0, 1, call_likelihoods @ confusion_matrix.T)
        tip_likelihoods = np.array(
            [np.kron(*pair) for pair in zip(tip_likelihoods, site_likelihoods, strict=True)]
        )
    is_missing = (calls < 0).all(axis=1, keepdims=True)
    rate_matrix = linalg.block_diag(rate_matrix - parameters["silencing"] * np.eye(len(rate_matrix)), 0)
    rate_matrix[:-1, -1] = parameters["silencing"]
    detection_likelihoods = np.where(is_missing, parameters["dropout"], 1 - parameters["dropout"])
    return Component(rate_matrix, np.hstack([tip_likelihoods * detection_likelihoods, is_missing]))


def build_tape_component(sites, calls):
    """The states are the sequences of symbols. The first site gives the rate."""
    sequences = [
        sequence
        for length in range(len(sites) + 1)
        for sequence in product(*(dict(site.outcomes) for site in sites[:length]))
    ]
    rate_matrix = np.zeros((len(sequences), len(sequences)))
    for index, sequence in enumerate(sequences[1:], 1):
        frequency = dict(sites[len(sequence) - 1].outcomes)[sequence[-1]]
        rate_matrix[sequences.index(sequence[:-1]), index] = sites[0].rate * frequency
    tip_likelihoods = [
        [row[0] < 0 or tuple(row[row > 0]) == sequence for sequence in sequences] for row in calls
    ]
    # `linalg.expm` is inaccurate for a triangular matrix whose diagonal entries differ only by rounding.
    exit_rates = [sites[0].rate * (len(sequence) < len(sites)) for sequence in sequences]
    return Component(rate_matrix - np.diag(exit_rates), np.array(tip_likelihoods, float))


class TreeLikelihood:
    """The pruning algorithm on the direct sum of independent components."""

    def __init__(self, model, origin_height, components):
        self.origin_height = origin_height
        self.root_states = np.cumsum([0, *(len(component.rate_matrix) for component in components)])[:-1]
        self.tip_likelihoods = np.hstack([component.tip_likelihoods for component in components])
        rate_matrix = linalg.block_diag(*(component.rate_matrix for component in components))

        @cache
        def compute_transition_matrix(parent_height, child_height):
            parent_time, child_time = (
                compute_scaled_height(model, origin_height, height)
                for height in (parent_height, child_height)
            )
            return linalg.expm(rate_matrix * (parent_time - child_time))

        self.compute_transition_matrix = compute_transition_matrix
        self.compute_message = cache(self._compute_message)

    def _compute_partial(self, tree):
        if isinstance(tree, tuple):
            return self.compute_message(tree[1], tree[0]) * self.compute_message(tree[2], tree[0])
        return self.tip_likelihoods[tree]

    def _compute_message(self, tree, parent_height):
        return self.compute_transition_matrix(parent_height, get_height(tree)) @ self._compute_partial(tree)

    def compute_posterior(self, prior):
        weights = {
            tree: weight * self.compute_message(tree, self.origin_height)[self.root_states].prod()
            for tree, weight in prior.items()
        }
        total_weight = sum(weights.values())
        return Counter({tree: weight / total_weight for tree, weight in weights.items()})

    def compute_root_marginals(self, tree):
        """For each component, compute the probability of each state at the first division."""
        priors = self.compute_transition_matrix(self.origin_height, tree[0])[self.root_states].sum(axis=0)
        return [
            joint / joint.sum()
            for joint in np.split(priors * self._compute_partial(tree), self.root_states[1:])
        ]


@cache
def enumerate_synchronous_prior(cell_count, generation_count):
    """Count the assignments of the cells to the 2^G leaves that give each tree. Cell 0 takes leaf 0."""
    counts = Counter()
    for leaves in permutations(range(1, 2**generation_count), cell_count - 1):
        level = dict(zip((0, *leaves), range(cell_count), strict=True))
        for height in range(1, generation_count + 1):
            parents = {position // 2 for position in level}
            level = {
                parent: join_subtrees(height, [level.get(2 * parent), level.get(2 * parent + 1)])
                for parent in parents
            }
        counts[level[0]] += 1
    return counts


def compute_cycle_pmfs(origin_height, division_count, spread):
    """Compute the probability that a cycle takes 1, 2, ... steps: for the founder, and for any other cell."""
    mean = origin_height / division_count
    lengths = np.arange(1, 10 * origin_height)
    densities = stats.gamma.pdf(lengths, spread**-2, scale=mean * spread**2)
    pmf = (1 - IRREGULAR_CYCLE_FRACTION) * densities / densities.sum()
    pmf += IRREGULAR_CYCLE_FRACTION * stats.geom.pmf(lengths, 1 / mean)
    survival = pmf[::-1].cumsum()[::-1]
    return (pmf + survival / survival.sum()) / 2, pmf


def simulate_trees(model, origin_height, division_count, rng):
    """Yield the tree of the sampled cells of each colony that has any, with the cells in random order."""
    parameters = model.parameters
    # By growth class: the distributions of the founder's cycle, and of any other.
    cycle_cdfs = [
        np.cumsum(
            compute_cycle_pmfs(origin_height, division_count * ratio, parameters["cycle_spread"]), axis=1
        )
        for ratio in (1, parameters["growth_ratio"])
    ]

    def simulate_subtree(birth_height, growth_class, cell_indices):
        if parameters["growth_change"] and rng.random() < parameters["growth_change"]:
            growth_class = 1 - growth_class
        cycle_cdf = cycle_cdfs[growth_class][int(birth_height < origin_height)]
        height = birth_height - 1 - int(cycle_cdf.searchsorted(rng.random()))
        if height <= 0:
            return next(cell_indices) if rng.random() < parameters["sampled"] else None
        if rng.random() < parameters["death"]:
            return None
        return join_subtrees(height, [simulate_subtree(height, growth_class, cell_indices) for _ in range(2)])

    while True:
        if (tree := simulate_subtree(origin_height, 0, count())) is not None:
            yield relabel_cells(tree, rng.permutation(len(get_cells(tree))).tolist())


def simulate_timed_prior(model, origin_height, cell_count, colony_count, rng):
    """Count the simulated trees that have `cell_count` cells, under every labeling."""
    simulator = simulate_trees(model, origin_height, model.parameters["divisions"], rng)
    trees = (next(simulator) for _ in range(colony_count))
    tree_counts = Counter(tree for tree in trees if len(get_cells(tree)) == cell_count)
    counts = Counter()
    for (tree, tree_count), labels in product(tree_counts.items(), permutations(range(cell_count))):
        counts[relabel_cells(tree, labels)] += tree_count
    return counts


def sample_rate_multiplier(spread, rng):
    return rng.gamma(spread**-2, spread**2)


def compute_scaled_length(model, origin_height, parent_height, tree):
    return compute_scaled_height(model, origin_height, parent_height) - compute_scaled_height(
        model, origin_height, get_height(tree)
    )


def simulate_calls(model, origin_height, tree, rng):
    """Simulate a colony's characters, with every kind of variation and error. Each site is a cassette."""
    parameters = model.parameters
    sites = list(model.sites.values())
    site_count = len(sites)

    def sample_probability(mean, spread, size=None):
        shape = parameters[spread] ** -2
        return rng.beta(shape, shape * (1 / parameters[mean] - 1), size)

    def sample_outcome_cdf(site):
        stick_fractions = rng.beta(1, parameters["diversity"], 100)
        return np.cumsum(
            [*dict(site.outcomes).values()] or stick_fractions * np.cumprod([1, *(1 - stick_fractions[:-1])])
        )

    outcome_cdfs = np.array([sample_outcome_cdf(site) for site in sites])
    # The columns are the sites' edits, the sites' silencing, and the heritable outlier condition.
    rates = np.array(
        [*(site.rate for site in sites), *[parameters["silencing"]] * site_count, parameters["outlier_onset"]]
    )
    colony_multiplier = sample_rate_multiplier(parameters["colony_spread"], rng)
    dropout_probabilities = sample_probability("dropout", "dropout_spread", site_count)
    misread_probability = sample_probability("misread", "misread_spread")
    outlier_probability = sample_probability("outliers", "outlier_spread")
    calls = np.zeros((len(get_cells(tree)), site_count), int)

    def sample_outcomes():
        return 1 + (rng.random((site_count, 1)) > outcome_cdfs).sum(axis=1)

    def simulate_subtree(tree, parent_height, states):
        length = compute_scaled_length(model, origin_height, parent_height, tree) * colony_multiplier
        has_event = rng.exponential(1 / rates) < length * sample_rate_multiplier(
            parameters["cell_spread"], rng
        )
        states = np.where(
            states > 0, states, has_event * np.append(sample_outcomes(), [1] * (site_count + 1))
        )
        if isinstance(tree, tuple):
            for child in tree[1:]:
                simulate_subtree(child, tree[0], states)
            return
        edits, is_silenced = states[:-1].reshape(2, -1)
        is_outlier = states[-1] or rng.random() < outlier_probability
        is_misread = rng.random(site_count) < (
            parameters["outlier_misread"] if is_outlier else misread_probability
        )
        observed = np.where(is_misread, sample_outcomes() * rng.integers(0, 2, site_count), edits)
        calls[tree] = np.where(
            (is_silenced > 0) | (rng.random(site_count) < dropout_probabilities), -1, observed
        )

    simulate_subtree(tree, origin_height, np.zeros(len(rates), int))
    return calls


def simulate_tapes(model, origin_height, tree, rng):
    """Simulate a colony's tapes without readout errors. All sites have the same outcome frequencies."""
    parameters = model.parameters
    length = int(parameters["tape_length"])
    sites = list(model.sites.values())
    rates = np.array([site.rate for site in sites[::length]]) * sample_rate_multiplier(
        parameters["colony_spread"], rng
    )
    symbols, frequencies = zip(*sites[0].outcomes, strict=True)
    calls = np.zeros((len(get_cells(tree)), len(sites)), int)

    def simulate_subtree(tree, parent_height, tapes):
        scaled_length = compute_scaled_length(model, origin_height, parent_height, tree)
        new_counts = rng.poisson(
            rates * scaled_length * sample_rate_multiplier(parameters["cell_spread"], rng)
        )
        is_edited = np.arange(length) < ((tapes > 0).sum(axis=1) + new_counts)[:, None]
        tapes = np.where(tapes > 0, tapes, is_edited * rng.choice(symbols, tapes.shape, p=frequencies))
        if isinstance(tree, tuple):
            for child in tree[1:]:
                simulate_subtree(child, tree[0], tapes)
        else:
            calls[tree] = tapes.ravel()

    simulate_subtree(tree, origin_height, np.zeros((len(rates), length), int))
    return calls


def simulate_counts(model, origin_height, tree, rng, mean_total=5):
    """Simulate a colony's total and colocalized counts, as an array of 2 by cells by barcodes."""
    parameters = model.parameters
    rates = np.array([site.rate for site in model.sites.values()])
    integration_counts = np.array([site.integrations for site in model.sites.values()])
    colony_multiplier = sample_rate_multiplier(parameters["colony_spread"], rng)
    counts = np.zeros((2, len(get_cells(tree)), len(rates)), int)

    def simulate_subtree(tree, parent_height, intact_counts):
        length = compute_scaled_length(model, origin_height, parent_height, tree) * colony_multiplier
        length *= sample_rate_multiplier(parameters["cell_spread"], rng)
        intact_counts = rng.binomial(intact_counts, np.exp(-rates * length))
        if isinstance(tree, tuple):
            for child in tree[1:]:
                simulate_subtree(child, tree[0], intact_counts)
            return
        intact_expression = rng.gamma(intact_counts * parameters["expression_shape"])
        collapsed_expression = rng.gamma(
            (integration_counts - intact_counts) * parameters["expression_shape"]
        )
        intact_fractions = intact_expression / (intact_expression + collapsed_expression)
        total = rng.poisson(mean_total, len(rates))
        counts[:, tree] = (
            total,
            rng.binomial(total, compute_colocalization_probability(parameters, intact_fractions)),
        )

    simulate_subtree(tree, origin_height, integration_counts)
    return counts
