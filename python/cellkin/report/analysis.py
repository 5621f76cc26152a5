"""The HTML reports of the tree analyses."""

from cellkin.analysis.clades import Clades
from cellkin.analysis.coupling import COUPLING_FDR, FateCoupling
from cellkin.analysis.distances import TreeDistances
from cellkin.analysis.expansions import Expansions
from cellkin.analysis.fitness import Fitness
from cellkin.analysis.growth import Growth
from cellkin.analysis.heritability import Heritability
from cellkin.analysis.neighbors import TreeNeighbors
from cellkin.analysis.spatial import SpatialSpread
from cellkin.plot import analysis as plots
from cellkin.plot import analysis_trees as tree_plots
from cellkin.report.analysis_page import Section, render_analysis_page

_MAX_TREE_COUNT = 4
_TREE_CAPTION = "The best tree. Each branch has the mean value of its cells."


def render_heritability_report(result: Heritability) -> str:
    heritable_count = (result.features["q_value"] <= result.fdr).sum()
    headlines = {
        "features tested": len(result.features),
        f"heritable at q \N{LESS-THAN OR EQUAL TO} {result.fdr:g}": heritable_count,
        "modules": len(result.modules),
    }
    caption = (
        "The most significant features; gray ones are not significant. 1 means that near relatives are alike."
    )
    sections = [Section("Features", caption, plots.heritability_ranking(result), result.features)]
    if len(result.correlations):
        caption = (
            "Heritable features that vary together among clades. cells.csv has each cell's module scores."
        )
        sections.append(Section("Modules", caption, plots.module_matrix(result), result.modules))
    return render_analysis_page(result, "Heritability", headlines, sections)


def render_expansions_report(result: Expansions) -> str:
    headlines = {
        "expansions": len(result.clades),
        "colonies with an expansion": result.clades["colony"].nunique(),
        "cells in expansions": result.clades["cells"].sum(),
    }
    text = "Clades that outgrew the lineages alive at their origin, with a probability of at least 0.5."
    sections = [Section("Expansions", text if len(result.clades) else "None was found.", table=result.clades)]
    expected_cells = result.cells.groupby("colony")["expansion_probability"].sum()
    sections += [
        Section(f"Colony {colony}", _TREE_CAPTION, tree_plots.expansion_tree(result, colony=colony))
        for colony in expected_cells.nlargest(_MAX_TREE_COUNT).index
    ]
    return render_analysis_page(result, "Clonal expansions", headlines, sections)


def render_fitness_report(result: Fitness) -> str:
    cells = result.cells
    summary = cells.groupby("colony", sort=False)["estimate"].agg(["min", "median", "max"]).reset_index()
    headlines = {}
    text = "The local branching index ranks the cells within a colony."
    if result.method != "lbi":
        headlines = {
            "cells with an interval above 1": (cells["lower"] > 1).sum(),
            "cells with an interval below 1": (cells["upper"] < 1).sum(),
        }
        text = "The net growth rate of each cell's lineage, relative to the common ancestor of its colony."
    sections = [Section(result.quantity, f"{text} cells.csv has each cell's interval.", table=summary)]
    sections += [
        Section(f"Colony {colony}", _TREE_CAPTION, tree_plots.fitness_tree(result, colony=colony))
        for colony in summary.nlargest(_MAX_TREE_COUNT, "max")["colony"]
    ]
    return render_analysis_page(result, "Fitness", headlines, sections)


def render_growth_report(result: Growth) -> str:
    level = f"{100 * result.level:g}%"
    sections = [
        Section(
            "Growth rates",
            f"Net growth per duration of the experiment, corrected for sampling, with {level} intervals.",
            table=result.rates,
        ),
        Section(
            "Lineages through time",
            f"The largest colonies, with {level} bands. Incomplete sampling flattens a curve toward the end.",
            plots.growth_curves(result),
        ),
        Section(
            "Population",
            "The lineages divided by the probability that a cell has a sampled descendant.",
            plots.growth_curves(result, population=True),
        ),
    ]
    return render_analysis_page(
        result, "Growth", {"doublings (median)": result.rates["doublings"].median()}, sections
    )


def render_coupling_report(result: FateCoupling) -> str:
    scores = result.pairs["z_score"][result.pairs["q_value"] <= COUPLING_FDR]
    headlines = {"pairs closer than chance": (scores > 0).sum(), "pairs more distant": (scores < 0).sum()}
    caption = (
        f"Red pairs share more ancestry than in {result.permutations:,} permutations of the labels within "
        f"colonies. A dot marks q \N{LESS-THAN OR EQUAL TO} {COUPLING_FDR}."
    )
    sections = [
        Section("Pairs of types", caption, plots.coupling_matrix(result), result.pairs),
        Section("Types", "A positive score means that the cells of a type are related.", table=result.types),
    ]
    return render_analysis_page(result, f"Fate coupling of {result.column}", headlines, sections)


def render_clades_report(result: Clades) -> str:
    text = "Support is the mean overlap (Jaccard index) with the corresponding clade in each drawn tree."
    sections = [Section("Clades", text, table=result.clades)]
    sections += [
        Section(
            f"Colony {colony}",
            "The best tree, with each cell's clade.",
            tree_plots.clade_tree(result, colony=colony),
        )
        for colony in result.colonies.nlargest(_MAX_TREE_COUNT, "cells")["colony"]
    ]
    return render_analysis_page(result, "Clades", {"clades": len(result.clades)}, sections)


def render_distances_report(result: TreeDistances) -> str:
    headlines = {"pairs": len(result.pairs), "mean distance": result.cells["mean_distance"].mean()}
    text = (
        "The path length between cells, in the unit of the branch lengths, or in branches if there are none."
    )
    return render_analysis_page(
        result, "Tree distances", headlines, [Section("Pairs", text, table=result.pairs)]
    )


def render_neighbors_report(result: TreeNeighbors) -> str:
    text = (
        "The probability that a cell is among the nearest relatives of another, and their distance if it is."
    )
    sections = [Section("Neighbors", text, table=result.neighbors)]
    return render_analysis_page(result, "Nearest relatives", {"neighbors": len(result.neighbors)}, sections)


def render_spatial_report(result: SpatialSpread) -> str:
    caption = f"Sampled pairs of cells, with a {100 * result.level:g}% band. Diffusion gives a square root."
    text = (
        "A lineage's mean squared displacement per axis is 2 D t, with t in the unit of the branch lengths."
    )
    sections = [
        Section("Distance by relatedness", caption, plots.spatial_spread(result), result.curve),
        Section("Diffusion coefficient D", text, table=result.diffusion),
    ]
    return render_analysis_page(result, "Spatial spread", {}, sections)
