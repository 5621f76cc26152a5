//! Pairwise distances between cells.
//!
//! Each distance is a weighted mean over the sites that are observed in both cells: a sum of per-site terms,
//! divided by a sum of per-site weights.

mod barcode;
mod difference_cache;
mod fraction_distribution;
mod hamming;
mod metric;
mod profiles;
mod site_terms;
mod triangular_matrix;

pub use metric::DistanceMetric;
pub use profiles::DistanceProfiles;
pub(crate) use site_terms::SiteDistanceTerms;
pub use triangular_matrix::{MAX_ROW_COUNT, TriangularMatrix};
