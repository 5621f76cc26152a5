"""Reference implementations of the peak model and the proliferation statistics."""

import numpy as np
from scipy import stats

QUADRATURE_NODE_COUNT = 4000


def compute_bin_probabilities(edges, *, label_mean, label_log_sd, background_mean, background_sd):
    """Convolve a log-normal label with a normal background, by quadrature."""
    z_scores = stats.norm.ppf((np.arange(QUADRATURE_NODE_COUNT) + 0.5) / QUADRATURE_NODE_COUNT)
    labels = label_mean * np.exp(label_log_sd * z_scores - label_log_sd**2 / 2)
    cdf = stats.norm.cdf(edges[1:-1, None], labels + background_mean, background_sd).mean(axis=1)
    return np.diff(cdf, prepend=0, append=1)


def compute_statistics(founder_counts):
    """Enumerate a population in which `founder_counts[n]` founders divided n times, into 2^n cells each."""
    divisions = np.repeat(np.arange(len(founder_counts)), founder_counts)
    responder_divisions = divisions[divisions > 0]
    return {
        "fold_change": np.mean(2.0**divisions),
        "mean_divisions": np.mean(np.repeat(divisions, 2**divisions)),
        "percent_divided": 100 * np.mean(divisions > 0),
        "division_index": divisions.mean(),
        "proliferation_index": responder_divisions.mean(),
        "expansion_index": np.mean(2.0**divisions),
        "replication_index": np.mean(2.0**responder_divisions),
    }
