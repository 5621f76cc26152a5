"""The accuracy that the short chains of a four-generation error budget lose, for docs/design.md.

python benches/short_chain_loss.py [COLONY_COUNT]

Both trees of a colony are scored against independent draws from its posterior, which is less noisy than
scoring them against the one true tree.
"""

import sys
import warnings

import numpy as np

import cellkin as ck
from cellkin.recorder_design.error_budget import SHORT_CHAIN_GENERATION_COUNT, SHORT_CHAINS

DRAW_COUNT = 50


def compute_expected_accuracies(trees, samples):
    def compute_mean(colony):
        draws, weights = samples[colony]
        return weights @ [ck.relationship_accuracy(trees[colony], draw) for draw in draws]

    return np.array([compute_mean(colony) for colony in trees])


def measure_loss(noise, colony_count):
    generations = SHORT_CHAIN_GENERATION_COUNT
    recording = ck.simulate.colonies(colony_count, generations=generations, noise=noise).recording
    default = ck.reconstruct(recording, generations=generations)
    options = {"generations": generations, "model": default.model}
    short = ck.reconstruct(recording, sampler=SHORT_CHAINS, **options)
    samples = ck.reconstruct(recording, seed=1, **options).samples(draws=DRAW_COUNT)
    losses = compute_expected_accuracies(default.trees, samples)
    losses -= compute_expected_accuracies(short.trees, samples)
    print(f"noise {noise}: loss {losses.mean():.4f}, standard error {losses.std() / colony_count**0.5:.4f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ck.errors.CellkinWarning)
    for noise in ("all", "collapse"):
        measure_loss(noise, int(sys.argv[1]) if sys.argv[1:] else 100)
