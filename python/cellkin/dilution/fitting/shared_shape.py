"""Peak spacing and width that samples share, as a random-effects model of their separate fits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cellkin._util.arrays import FloatArray
from cellkin.dilution.fitting.fisher_scoring import NormalPrior, ProliferationFit
from cellkin.dilution.fitting.peak_model import PeakParameter
from cellkin.dilution.fitting.priors import FIXED_PRIOR_SD, LadderPrior

_SD_BETWEEN_SAMPLES = {
    PeakParameter.LOG_RATIO: 0.005,
    PeakParameter.LOG_WIDTH: 0.15,
    PeakParameter.LOG_WIDENING: 0.5,
}
_INDICES = list(_SD_BETWEEN_SAMPLES)
_MIN_BETWEEN_VARIANCES = np.array(list(_SD_BETWEEN_SAMPLES.values())) ** 2
# The dye and the detector determine the ratio, whereas the width also depends on the cells.
_CAN_VARY_MORE = np.array(_INDICES) != PeakParameter.LOG_RATIO
_MIN_PRECISION_TO_PRIOR_RATIO = 1e-6


@dataclass(frozen=True)
class SharedShape:
    """Each sample's evidence on the mean of the shared parameters, with one row per sample.

    Attributes
    ----------
    estimates
        The estimates without their prior.
    precisions
        Inverse of the sum of each estimate's variance and `between_variances`.
    between_variances
        Variance of each parameter between samples.
    """

    estimates: FloatArray
    precisions: FloatArray
    between_variances: FloatArray

    @classmethod
    def from_fits(cls, fits: Sequence[ProliferationFit]) -> Self:
        """Remove the prior from each fit, and estimate the variance between them by DerSimonian and Laird."""
        prior_means = np.array([fit.model.prior_means[_INDICES] for fit in fits])
        prior_precisions = np.array([fit.model.prior_sds[_INDICES] for fit in fits]) ** -2
        shifts = np.array([fit.parameters[_INDICES] for fit in fits]) - prior_means
        posterior_precisions = 1 / np.array(
            [fit.compute_parameter_covariance().diagonal()[_INDICES] for fit in fits]
        )
        min_precisions = _MIN_PRECISION_TO_PRIOR_RATIO * prior_precisions
        precisions = np.maximum(posterior_precisions - prior_precisions, min_precisions)
        estimates = prior_means + shifts * posterior_precisions / precisions
        between_variances = _MIN_BETWEEN_VARIANCES
        if len(fits) > 1:
            totals = precisions.sum(axis=0)
            residuals = estimates - np.average(estimates, axis=0, weights=precisions)
            excess = (precisions * residuals**2).sum(axis=0) - (len(fits) - 1)
            scale = np.maximum(totals - (precisions**2).sum(axis=0) / totals, min_precisions[0])
            between_variances = np.maximum(between_variances, _CAN_VARY_MORE * excess / scale)
        return cls(estimates, 1 / (1 / precisions + between_variances), between_variances)

    def update_prior(self, prior: LadderPrior, *, excluded_index: int | None = None) -> LadderPrior:
        """Return a sample's prior given the other samples. `excluded_index` is its own row, if it has one."""
        means, sds = np.array([prior.log_ratio, prior.log_width, prior.log_widening]).T
        precisions = self.precisions * (np.arange(len(self.precisions)) != excluded_index)[:, None]
        total_precisions = sds**-2 + precisions.sum(axis=0)
        shared_means = (means * sds**-2 + (precisions * self.estimates).sum(axis=0)) / total_precisions
        shared_sds = np.minimum(np.sqrt(1 / total_precisions + self.between_variances), sds)
        shared_means = np.where(sds <= FIXED_PRIOR_SD, means, shared_means)
        log_ratio, log_width, log_widening = map(NormalPrior, shared_means, shared_sds, strict=True)
        return replace(prior, log_ratio=log_ratio, log_width=log_width, log_widening=log_widening)


def refit_with_shape(fit: ProliferationFit, prior: LadderPrior) -> ProliferationFit:
    """Refit with the priors on the shared parameters replaced by those of `prior`."""
    means = fit.model.prior_means.copy()
    sds = fit.model.prior_sds.copy()
    means[_INDICES], sds[_INDICES] = np.array([prior.log_ratio, prior.log_width, prior.log_widening]).T
    return fit.refit(replace(fit.model, prior_means=means, prior_sds=sds))
