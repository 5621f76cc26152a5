//! One file per site model.

pub(super) mod characters;
pub(super) mod counts;
pub(super) mod outliers;
pub(super) mod silencing;
pub(super) mod tapes;
