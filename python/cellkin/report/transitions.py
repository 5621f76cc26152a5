"""The HTML reports of transitions and of ancestral values."""

from cellkin.analysis.ancestral_values import AncestralValues
from cellkin.analysis.transitions import Transitions
from cellkin.plot.transitions import migration_graph, transition_times
from cellkin.report.analysis_page import Section, render_analysis_page


def render_transition_report(result: Transitions) -> str:
    """Render the migration graph, the times and the tables of `result`."""
    level = f"{100 * result.level:g}%"
    estimate, lower, upper = result.total.iloc[0]
    plasticities = result.cells.groupby("label")["plasticity"].mean()
    sections = [
        Section(
            "Migration graph",
            "Arrows are the 20 most frequent transitions with a probability of at least 0.5. A number is "
            "the expected count in the history of the sampled cells.",
            figure=migration_graph(result),
        ),
        Section(
            "Times",
            "The shading is the expected count in each tenth of the time. The point is the time of the first "
            f"such transition, with its {level} interval.",
            figure=transition_times(result),
        ),
        Section(
            "Counts",
            f"Posterior means with {level} intervals, and the probability of at least one transition.",
            table=result.counts.sort_values("estimate", ascending=False),
        ),
        Section(
            "States",
            "The cells and the expected founders of each state, and the mean plasticity of its cells.",
            table=result.states.assign(plasticity=result.states["state"].map(plasticities)),
        ),
        Section("Colonies", "The number of transitions in each colony.", table=result.colonies),
    ]
    headlines = {"Transitions": estimate, f"{level} interval": f"{lower:,.0f} to {upper:,.0f}"}
    return render_analysis_page(result, f"Transitions of {result.column}", headlines, sections)


def render_ancestral_value_report(result: AncestralValues) -> str:
    """Render the variances of `result`, and its values at the roots."""
    section = Section(
        "Roots",
        f"The value of the common ancestor of each colony, with its {100 * result.level:g}% interval. "
        "ancestors.csv lists every node.",
        table=result.ancestors[result.ancestors["node"] == 0].drop(columns=["node", "support"]),
    )
    headlines = {"Variance per unit of length": result.rate, "Noise variance": result.noise}
    return render_analysis_page(result, f"Ancestral values of {result.column}", headlines, [section])
