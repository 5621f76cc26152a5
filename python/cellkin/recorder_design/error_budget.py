"""The effect of each noise source on the accuracy of one design."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cellkin._util.progress import ProgressTracker
from cellkin.reconstruction.sampler_settings import SamplerSettings
from cellkin.recorder_design.grid import build_design_point
from cellkin.recorder_design.sweep import DesignEvaluator
from cellkin.simulate.memoir import NOISE_SOURCES, NoiseLevels, parse_noise_sources

# The number of design points that the progress total reserves for the error budget.
EXPECTED_BUDGET_POINT_COUNT = 2 * len(NOISE_SOURCES)
# The budget is a dozen designs, but reports only their differences. At this generation count, chains of this
# length bias a difference by less than its standard error: see docs/design.md.
SHORT_CHAIN_GENERATION_COUNT = 4
SHORT_CHAINS = SamplerSettings(chain_count=2, burn_in_sweeps=10, sampling_sweeps=50, max_disagreement=1)


class _NoiseContrast(NamedTuple):
    """Two sets of enabled noise sources that differ in one source."""

    without_source: frozenset[str]
    with_source: frozenset[str]


def compute_error_budget(
    parameters: Mapping[str, Any],
    levels: NoiseLevels | None,
    evaluator: DesignEvaluator,
    tracker: ProgressTracker,
) -> pd.DataFrame:
    """Return the accuracy lost to each source when it is added first, and when it is added last.

    Both are reported because the effects of the sources are not additive.
    """
    enabled_sources = parse_noise_sources(parameters["noise"])
    if parameters["integrations"] == 1:
        enabled_sources -= {"integrations"}
    sources = [source for source in NOISE_SOURCES if source in enabled_sources]
    # Random collapse is inherent in the recorder, so it is the baseline to which the other sources are added.
    baseline_sources = enabled_sources & {"collapse"}
    contrasts_by_column = {
        column: [_NoiseContrast(background - {source}, background | {source}) for source in sources]
        for column, background in (("cost_alone", baseline_sources), ("gain_without", enabled_sources))
    }
    source_sets = list(
        dict.fromkeys(
            source_set
            for contrasts in contrasts_by_column.values()
            for contrast in contrasts
            for source_set in contrast
        )
    )
    points = [
        build_design_point({**parameters, "noise": "+".join(sorted(source_set)) or "none"}, levels)
        for source_set in source_sets
    ]
    if (
        parameters["generations"] == SHORT_CHAIN_GENERATION_COUNT
        and points
        and points[0].method == "posterior"
    ):
        points = [replace(point, sampler=SHORT_CHAINS) for point in points]
    summary_table = evaluator.evaluate_points(points, tracker)
    accuracies = dict(zip(source_sets, summary_table["accuracy"], strict=True))
    standard_errors = dict(zip(source_sets, summary_table["standard_error"], strict=True))
    budget: dict[str, Any] = {"source": pd.Series(sources, dtype=str)}
    for column, contrasts in contrasts_by_column.items():
        budget[column] = np.array(
            [accuracies[contrast.without_source] - accuracies[contrast.with_source] for contrast in contrasts]
        )
        budget[f"{column}_error"] = np.array(
            [math.hypot(*(standard_errors[source_set] for source_set in contrast)) for contrast in contrasts]
        )
    return pd.DataFrame(budget)
