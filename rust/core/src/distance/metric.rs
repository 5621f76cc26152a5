//! The choice of distance metric.

use crate::recording::Readout;
use crate::{Error, Result};

/// A distance between the readouts of two cells.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DistanceMetric {
    /// The expected absolute difference in colocalized fraction, weighted by the smaller transcript count.
    Barcode,
    /// The fraction of sites whose states differ.
    Hamming,
    /// The number of edits per site between two cells, in which two different edits count as 2.
    WeightedHamming,
}

impl DistanceMetric {
    /// Parses `name`, or returns the default for `readout`. Fails if the metric does not apply to `readout`.
    pub fn from_name(name: Option<&str>, readout: &Readout) -> Result<Self> {
        match (readout, name) {
            (Readout::Counts { .. }, None | Some("barcode")) => Ok(Self::Barcode),
            (Readout::Characters { .. }, Some("hamming")) => Ok(Self::Hamming),
            (Readout::Characters { .. }, None | Some("weighted-hamming")) => Ok(Self::WeightedHamming),
            (_, Some(name)) => Err(Error::InvalidInput(format!(
                "metric {name:?} does not apply to this recording; use \"barcode\" for counts, and \
                 \"hamming\" or \"weighted-hamming\" for characters"
            ))),
        }
    }
}
