//! The private extension module `cellkin._core`. It converts types and releases the GIL; the algorithms are
//! in `cellkin-core`.

mod analysis;
mod compare;
mod distance;
mod error;
mod estimates;
mod job;
mod joining;
mod parsimony;
mod posterior;
mod posterior_tables;
mod recording;
mod simulate;
mod subproblems;
mod switching;
mod traits;
mod tree;

use pyo3::prelude::*;

#[pymodule]
mod _core {
    #[pymodule_export]
    #[expect(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    const MAX_GENERATIONS: u32 = cellkin_core::tree::MAX_GENERATION_COUNT;

    #[pymodule_export]
    use crate::{
        analysis::analysis, compare::compare, distance::distance, joining::joining, parsimony::parsimony,
        posterior::posterior, simulate::simulate, switching::switching, traits::traits,
    };
    #[pymodule_export]
    use crate::{
        job::{PyJob, count_available_threads},
        recording::{PyBatch, hash_names},
        tree::{PyForest, PyTree, compute_min_generations},
    };
}
