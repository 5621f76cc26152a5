"""Calibration and power of the tree analyses on simulated clones, half of which have a driver.

Run ``python -m benches.analysis_accuracy``, with ``--true-trees`` to skip the reconstruction.
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd
import pycea
from scipy import stats

import cellkin as ck
from tests.reference.tumors import DrawnTrees, convert_to_treedata, simulate_tumor

SCENARIOS = {
    "exponential": {"cycle_shape": 1, "sampling_fraction": 0.3},
    "regular": {"cycle_shape": 10, "sampling_fraction": 0.3, "death": 0.05},
}
SITE_COUNT = 30
DRAW_COUNT = 40
HERITABLE_GENE_COUNT = 100
NULL_GENE_COUNT = 900
SHORT_CHAINS = ck.SamplerSettings(chain_count=2, burn_in_sweeps=60, sampling_sweeps=60, max_disagreement=1)


def draw_posterior_trees(tumors, rng):
    """Estimate the model, and draw the trees once for all analyses, from short chains."""
    frames = [
        tumor.simulate_characters(rng, SITE_COUNT).assign(colony=name) for name, tumor in tumors.items()
    ]
    run = ck.reconstruct(ck.Characters.from_frame(pd.concat(frames)), method="nj", bootstrap=0)
    settings = replace(run.settings, method="posterior", model=run.model, sampler=SHORT_CHAINS)
    run = replace(run, settings=settings)
    return DrawnTrees({name: trees for name, (trees, _) in run.samples(draws=DRAW_COUNT).items()})


def build_cell_table(tumors, get_columns):
    return pd.concat(
        pd.DataFrame(get_columns(tumor)).assign(colony=name, cell=tumor.cells)
        for name, tumor in tumors.items()
    )


def is_covered(table, truth):
    return (table["lower"] <= truth) & (truth <= table["upper"])


def compute_mean_auc(cells, column):
    def compute_auc(colony):
        scores, is_driver = colony[column], colony["fitness"] > 1
        pair_count = is_driver.sum() * (~is_driver).sum()
        return stats.mannwhitneyu(scores[is_driver], scores[~is_driver]).statistic / pair_count

    return np.mean([compute_auc(colony) for _, colony in cells.groupby("colony")])


def compute_pycea_fitness(tree, method):
    names = [name or f"node{node}" for node, name in enumerate(tree.names)]
    tdata = convert_to_treedata(ck.Tree.from_parents(tree.parent, names, length=tree.length))
    pycea.tl.fitness(tdata, depth_key="time", method=method, random_state=0)
    return tdata.obs["fitness"].to_numpy()


def score_selection(tumors, source, pycea_methods):
    cells = ck.analysis.estimate_fitness(source, draws=DRAW_COUNT).cells
    cells["probability"] = ck.analysis.detect_expansions(source, draws=DRAW_COUNT).cells[
        "expansion_probability"
    ]
    cells = cells.merge(build_cell_table(tumors, lambda tumor: {"fitness": tumor.fitness[tumor.leaves]}))
    colonies = cells.groupby("colony")[["fitness", "probability"]].max()
    has_driver, is_detected = colonies["fitness"] > 1, colonies["probability"] > 0.5
    driven = cells[cells["colony"].map(has_driver)]
    is_fitness_covered = is_covered(cells, cells["fitness"])
    scores = {
        "neutral colonies with an expansion": is_detected[~has_driver].mean(),
        "driven colonies with an expansion": is_detected[has_driver].mean(),
        "driver cells in an expansion": (cells["probability"][cells["fitness"] > 1] > 0.5).mean(),
        "neutral cells in an expansion": (cells["probability"][cells["fitness"] == 1] > 0.5).mean(),
        "fitness of driver cells": cells["estimate"][cells["fitness"] > 1].median(),
        "fitness coverage, neutral cells": is_fitness_covered[cells["fitness"] == 1].mean(),
        "fitness coverage, driver cells": is_fitness_covered[cells["fitness"] > 1].mean(),
        "fitness AUC": compute_mean_auc(driven, "estimate"),
    }
    for method in pycea_methods:
        values = [compute_pycea_fitness(source.trees[name], method) for name in driven["colony"].unique()]
        scores[f"fitness AUC, pycea {method}"] = compute_mean_auc(
            driven.assign(peer=np.concatenate(values)), "peer"
        )
    return scores


def score_growth(tumors, source):
    neutral = {name: tumor for name, tumor in tumors.items() if tumor.fitness.max() == 1}
    first = next(iter(neutral.values()))
    scores = {}
    for label, fraction in {"estimated": None, "given": first.sampling_fraction}.items():
        growth = ck.analysis.estimate_growth(
            source.select(neutral), sampling_fraction=fraction, draws=DRAW_COUNT
        )
        scores[f"growth rate coverage, sampling {label}"] = is_covered(growth.rates, first.growth_rate).mean()
    lineages = ck.analysis.estimate_growth(source, draws=DRAW_COUNT).lineages.query("0 < time < 1")
    truth = np.concatenate([tumor.count_lineages(lineages["time"].unique()) for tumor in tumors.values()])
    return scores | {"lineage count coverage": is_covered(lineages, truth).mean()}


def score_annotations(tumors, source, rng):
    def simulate_genes(tumor):
        inherited = tumor.simulate_brownian(rng, HERITABLE_GENE_COUNT)
        log_means = np.hstack([inherited, rng.normal(size=(len(inherited), NULL_GENE_COUNT))])
        return np.log1p(rng.poisson(np.exp(log_means + rng.uniform(-5, 1, log_means.shape[1]))))

    discovery_rates, powers, diffusion_hits, curve_hits = [], [], [], []
    for name, tumor in tumors.items():
        colony = source.select([name])
        genes = pd.DataFrame(simulate_genes(tumor)).rename(columns=str).assign(cell=tumor.cells)
        features = ck.analysis.compute_heritability(colony, genes, draws=DRAW_COUNT).features
        is_heritable = features["feature"][features["q_value"] <= 0.05].astype(int) < HERITABLE_GENE_COUNT
        discovery_rates.append((~is_heritable).sum() / max(len(is_heritable), 1))
        powers.append(is_heritable.sum() / HERITABLE_GENE_COUNT)
        for _ in range(3):
            positions = pd.DataFrame(tumor.simulate_brownian(rng, 2), columns=["x", "y"]).assign(
                cell=tumor.cells
            )
            spread = ck.analysis.estimate_spatial_spread(colony, positions, draws=DRAW_COUNT)
            diffusion_hits.append(is_covered(spread.diffusion, 0.5).item())
            curve_hits += is_covered(spread.curve, np.sqrt(4 * spread.curve["time"])).tolist()
    return {
        "false discovery rate at q = 0.05": np.mean(discovery_rates),
        "heritable genes found": np.mean(powers),
        "diffusion coverage": np.mean(diffusion_hits),
        "spatial curve coverage": np.mean(curve_hits),
    }


def score_analyses(tumors, source, pycea_methods=("lbi",)):
    scores = score_selection(tumors, source, pycea_methods) | score_growth(tumors, source)
    return scores | score_annotations(tumors, source, np.random.default_rng(0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--colonies", type=int, default=20)
    parser.add_argument("--cells", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--true-trees", action="store_true")
    parser.add_argument("--pycea", nargs="*", choices=["lbi", "sbd"], default=["lbi"])
    arguments = parser.parse_args()
    scores = {}
    for scenario, options in SCENARIOS.items():
        rng = np.random.default_rng(arguments.seed)
        tumors = {
            f"k{index}": simulate_tumor(
                rng, arguments.cells, driver_fitness=2 if index % 2 else None, **options
            )
            for index in range(arguments.colonies)
        }
        if arguments.true_trees:
            source = DrawnTrees({name: [tumor.build_tree()] for name, tumor in tumors.items()})
        else:
            source = draw_posterior_trees(tumors, rng)
        scores[scenario] = score_analyses(tumors, source, arguments.pycea)
    print(pd.DataFrame(scores).round(3))


if __name__ == "__main__":
    main()
