"""Ungated tubes with known truth: cells that grow when they divide, debris, dead cells and doublets."""

import numpy as np

MAX_VALUE = 262_143
UNDIVIDED_INTENSITY = 40_000


def simulate_label(rng, proportions, count):
    """Return the label intensities and the generations of `count` cells."""
    generations = rng.choice(len(proportions), count, p=proportions)
    label = UNDIVIDED_INTENSITY * rng.lognormal(0, 0.15, count) / 2.0**generations
    return label + rng.normal(60, 30, count), generations


def simulate_raw_tube(
    rng,
    label_intensities,
    *,
    debris=0.2,
    dead=0.15,
    doublets=0.05,
    size_factors=1.0,
    size_sd=0.14,
    debris_size=12_000,
    debris_sd=0.6,
    width_exponent=0.2,
    pulse_sd=0.035,
    max_doublet_overlap=0.35,
):
    """Add contaminants, as fractions of all events, to live single cells with `label_intensities`.

    `size_factors` multiplies the forward scatter of each cell, whose pulse width grows as its size to the
    power `width_exponent`. Return the channels for `write_fcs`, and the truth of each event: the index of a
    live single cell, or -1 for debris, -2 for a dead cell and -3 for a doublet.
    """
    labels = np.asarray(label_intensities, float)
    cell_count = len(labels)
    event_count = cell_count / (1 - debris - dead - doublets)
    debris_count, dead_count, doublet_count = (round(event_count * item) for item in (debris, dead, doublets))
    factors = np.broadcast_to(size_factors, cell_count)

    def draw_cells(indices):
        count = len(indices)
        sizes = 55_000 * factors[indices] * rng.lognormal(0, size_sd, count)
        side = 0.4 * sizes * rng.lognormal(0, 0.25, count)
        stain = 120 * factors[indices] * rng.lognormal(0, 0.4, count) + rng.normal(0, 50, count)
        return np.array([sizes, compute_height(sizes), side, labels[indices], stain])

    def compute_height(sizes):
        return 0.8 * sizes * (sizes / 55_000) ** -width_exponent * rng.lognormal(0, pulse_sd, len(sizes))

    first, second = (draw_cells(rng.integers(cell_count, size=doublet_count)) for _ in range(2))
    pairs = first + second
    overlap = rng.uniform(0, max_doublet_overlap, doublet_count)
    pairs[1] = np.maximum(first[1], second[1]) + overlap * np.minimum(first[1], second[1])

    corpses = draw_cells(rng.integers(cell_count, size=dead_count))
    corpses[0] *= rng.uniform(0.5, 0.85, dead_count)
    corpses[1] = compute_height(corpses[0])
    corpses[2] *= 1.5
    corpses[3] *= rng.uniform(0.2, 0.9, dead_count)
    corpses[4] = rng.lognormal(np.log(15_000), 0.6, dead_count)

    sizes = rng.lognormal(np.log(debris_size), debris_sd, debris_count)
    side = 0.3 * sizes * rng.lognormal(0, 0.6, debris_count)
    label, stain = (rng.lognormal(np.log(median), 1.1, debris_count) for median in (600, 150))
    fragments = np.array([sizes, compute_height(sizes), side, label, stain])

    values = np.hstack([draw_cells(np.arange(cell_count)), fragments, corpses, pairs])
    truth = np.concatenate(
        [np.arange(cell_count), np.repeat([-1, -2, -3], [debris_count, dead_count, doublet_count])]
    )
    order = rng.permutation(len(truth))
    names = ("FSC-A", "FSC-H", "SSC-A", "FITC-A", "Viability-A")
    channels = dict(zip(names, np.minimum(values[:, order], MAX_VALUE), strict=True))
    return channels | {"Time": np.sort(rng.uniform(0, 6000, len(truth)))}, truth[order]
