//! Distances between cells.

use pyo3::prelude::*;

#[pymodule(submodule)]
pub mod distance {
    use cellkin_core::ColonyProgress;
    use cellkin_core::distance::{DistanceMetric, DistanceProfiles};
    use numpy::PyReadwriteArray2;
    use pyo3::prelude::*;

    use crate::job::PyJob;
    use crate::recording::PyBatch;

    /// Writes the distances between all rows of `batch` to the C-contiguous matrix `square`.
    #[pyfunction]
    fn fill_distance_matrix(
        py: Python<'_>,
        batch: &PyBatch,
        metric: &str,
        mut square: PyReadwriteArray2<f64>,
        job: &PyJob,
    ) -> PyResult<()> {
        let batch = &batch.0;
        let output = square.as_slice_mut()?;
        job.run(py, |monitor| {
            let rows: Vec<u32> = (0..batch.cell_names.len() as u32).collect();
            let readout = batch.get_dense_readout()?;
            let metric = DistanceMetric::from_name(Some(metric), readout)?;
            let profiles = DistanceProfiles::new(readout, batch.site_count, &rows, metric)?;
            profiles.write_square_matrix(output, &ColonyProgress::new(monitor))
        })
    }
}
