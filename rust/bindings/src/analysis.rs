//! `_core.analysis`: statistics of the draws of many colonies.
//!
//! Cells are numbered across colonies, as the leaves of the point estimates. Arrays are returned flat.

use pyo3::prelude::*;

#[pymodule(submodule)]
pub mod analysis {
    use std::ops::Range;

    use cellkin_core::analysis::autocorrelation::{self, CellGraph, CompressedMatrix};
    use cellkin_core::analysis::clades::{self, Cut};
    use cellkin_core::analysis::fitness::{self, Pass, StateVector};
    use cellkin_core::analysis::{
        ColonyDraws, Draw, LengthKind, coupling, distances, expansions, growth, map_draws, neighbors,
    };
    use cellkin_core::{ProgressMonitor, Result};
    use numpy::{
        Element, PyArray1, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3, PyReadonlyArray4,
        PyUntypedArrayMethods,
    };
    use pyo3::exceptions::PyValueError;
    use pyo3::prelude::*;
    use rayon::prelude::*;

    use crate::job::PyJob;
    use crate::tree::PyForest;

    type Array<'py, T> = Bound<'py, PyArray1<T>>;

    #[pymodule_export]
    const STATE_COUNT: usize = fitness::STATE_COUNT;
    #[pymodule_export]
    const OFFSET_COUNT: usize = fitness::OFFSET_COUNT;
    #[pymodule_export]
    const NEUTRAL_OFFSET: usize = fitness::NEUTRAL_OFFSET;

    fn concatenate<'py, 'a, Part: 'a, T: Element + Copy + 'a>(
        py: Python<'py>,
        parts: impl IntoIterator<Item = &'a Part>,
        get_values: impl Fn(&'a Part) -> &'a [T],
    ) -> Array<'py, T> {
        PyArray1::from_vec(py, parts.into_iter().map(get_values).collect::<Vec<_>>().concat())
    }

    /// Iterates over `results[colony][draw]` in the order of a draws-by-cells array.
    fn transpose<T>(results: &[Vec<T>]) -> impl Iterator<Item = &T> {
        (0..results.first().map_or(0, Vec::len)).flat_map(|draw| results.iter().map(move |row| &row[draw]))
    }

    /// The attributes of a SciPy CSR or CSC array, from a dictionary.
    #[derive(FromPyObject)]
    #[pyo3(from_item_all)]
    struct CompressedArrays<'py> {
        offsets: PyReadonlyArray1<'py, i64>,
        indices: PyReadonlyArray1<'py, i32>,
        values: PyReadonlyArray1<'py, f64>,
    }

    impl CompressedArrays<'_> {
        fn as_matrix(&self) -> PyResult<CompressedMatrix<'_>> {
            Ok(CompressedMatrix {
                offsets: self.offsets.as_slice()?,
                indices: self.indices.as_slice()?,
                values: self.values.as_slice()?,
            })
        }
    }

    /// The fields of a [`CellGraph`], from a dictionary.
    #[derive(FromPyObject)]
    #[pyo3(from_item_all)]
    struct GraphArrays<'py> {
        upper: CompressedArrays<'py>,
        degrees: PyReadonlyArray1<'py, f64>,
        colony_offsets: PyReadonlyArray1<'py, i64>,
        coefficients: PyReadonlyArray2<'py, f64>,
    }

    #[pyfunction]
    fn sum_triangles<'py>(
        py: Python<'py>,
        upper: CompressedArrays,
        job: &PyJob,
    ) -> PyResult<Array<'py, f64>> {
        let upper = upper.as_matrix()?;
        Ok(PyArray1::from_vec(py, job.run(py, |monitor| autocorrelation::sum_triangles(upper, monitor))?))
    }

    #[pyfunction]
    fn compute_quadratic_forms<'py>(
        py: Python<'py>,
        graph: GraphArrays,
        features: CompressedArrays,
        row_cells: PyReadonlyArray1<i32>,
        job: &PyJob,
    ) -> PyResult<Array<'py, f64>> {
        let cell_graph = CellGraph {
            upper: graph.upper.as_matrix()?,
            degrees: graph.degrees.as_slice()?,
            colony_offsets: graph.colony_offsets.as_slice()?,
            coefficients: graph.coefficients.as_slice()?.as_chunks().0,
        };
        let features = features.as_matrix()?;
        let row_cells = row_cells.as_slice()?;
        let forms = job.run(py, |monitor| {
            autocorrelation::compute_quadratic_forms(&cell_graph, features, row_cells, monitor)
        })?;
        Ok(PyArray1::from_vec(py, forms.into_flattened()))
    }

    /// The fields of each [`Pass`], from a dictionary. Leading axes are colony and pass, or table.
    #[derive(FromPyObject)]
    #[pyo3(from_item_all)]
    struct PassArrays<'py> {
        tables: PyReadonlyArray4<'py, f64>,
        jumps: PyReadonlyArray3<'py, f64>,
        draw_indices: PyReadonlyArray2<'py, u32>,
        table_indices: PyReadonlyArray2<'py, u32>,
        ages: PyReadonlyArray3<'py, f64>,
        cumulative_jumps: PyReadonlyArray3<'py, f64>,
        root_quantiles: PyReadonlyArray2<'py, f64>,
    }

    impl PassArrays<'_> {
        /// Lists the passes of each colony.
        fn list_passes(&self) -> PyResult<Vec<Vec<Pass<'_>>>> {
            let rows: &[[StateVector; 2]] = self.tables.as_slice()?.as_chunks().0.as_chunks().0;
            let tables: Vec<_> = rows.chunks(self.tables.shape()[1]).collect();
            let jumps = &self.jumps.as_slice()?.as_chunks().0.as_chunks().0.as_chunks().0[0];
            let &[colony_count, pass_count, knot_count] = self.ages.shape() else { unreachable!() };
            let create_pass = |index: usize| {
                let knots = index * knot_count..(index + 1) * knot_count;
                Ok(Pass {
                    draw_index: self.draw_indices.as_slice()?[index] as usize,
                    table: tables[self.table_indices.as_slice()?[index] as usize],
                    ages: &self.ages.as_slice()?[knots.clone()],
                    cumulative_jumps: &self.cumulative_jumps.as_slice()?[knots],
                    jumps,
                    root_quantile: self.root_quantiles.as_slice()?[index],
                })
            };
            (0..colony_count)
                .map(|colony| (colony * pass_count..(colony + 1) * pass_count).map(create_pass).collect())
                .collect()
        }
    }

    #[derive(IntoPyObject)]
    struct NeighborArrays<'py> {
        counts: Array<'py, u32>,
        neighbors: Array<'py, u32>,
        probabilities: Array<'py, f64>,
        distances: Array<'py, f64>,
    }

    #[derive(IntoPyObject)]
    struct ExpansionArrays<'py> {
        probabilities: Array<'py, f64>,
        labels: Array<'py, u8>,
        times: Array<'py, f64>,
    }

    #[derive(IntoPyObject)]
    struct PartitionArrays<'py> {
        clades: Array<'py, u32>,
        supports: Array<'py, f64>,
    }

    /// Returns whether each tree has no lengths (0), lengths that are not times (1), or times (2).
    #[pyfunction]
    fn classify_lengths<'py>(py: Python<'py>, trees: &PyForest, is_timed: Option<bool>) -> Array<'py, u8> {
        PyArray1::from_iter(py, trees.0.iter().map(|tree| LengthKind::from_tree(tree, is_timed) as u8))
    }

    /// The same number of equally weighted trees for each of several colonies.
    #[pyclass(frozen, name = "TreeDraws", module = "cellkin._core.analysis")]
    struct PyTreeDraws {
        colonies: Vec<ColonyDraws>,
        cell_ranges: Vec<Range<usize>>,
    }

    impl PyTreeDraws {
        /// Runs `kernel` on every draw, and concatenates the results with the draw as the outer index.
        fn collect_draws<'py>(
            &self,
            py: Python<'py>,
            job: &PyJob,
            kernel: impl Fn(usize, &Draw) -> Vec<f64> + Sync,
        ) -> PyResult<Array<'py, f64>> {
            let results = job.run(py, |monitor| map_draws(&self.colonies, monitor, &kernel))?;
            Ok(concatenate(py, transpose(&results), |values| &values[..]))
        }

        fn map_colonies<T: Send>(
            &self,
            py: Python,
            job: &PyJob,
            kernel: impl Fn(usize, &ColonyDraws, &ProgressMonitor) -> Result<T> + Sync,
        ) -> PyResult<Vec<T>> {
            job.run(py, |monitor| {
                let run_kernel =
                    |(index, colony)| monitor.check_cancelled().and_then(|()| kernel(index, colony, monitor));
                self.colonies.par_iter().enumerate().map(run_kernel).collect()
            })
        }
    }

    #[pymethods]
    impl PyTreeDraws {
        /// `trees` has the draws of the first colony, then those of the second, and so on.
        #[new]
        fn new(
            py: Python,
            point_estimates: &PyForest,
            trees: &PyForest,
            is_timed: Option<bool>,
            seed: u64,
            job: &PyJob,
        ) -> PyResult<Self> {
            let colony_trees = trees.0.par_chunks(trees.0.len() / point_estimates.0.len());
            let colonies: Vec<ColonyDraws> = job.run(py, |_| {
                let pairs = point_estimates.0.par_iter().zip(colony_trees);
                pairs
                    .map(|(point_estimate, trees)| ColonyDraws::new(point_estimate, trees, is_timed, seed))
                    .collect()
            })?;
            let extend_range = |end: &mut usize, colony: &ColonyDraws| {
                *end += colony.cell_count();
                Some(*end - colony.cell_count()..*end)
            };
            Ok(Self { cell_ranges: colonies.iter().scan(0, extend_range).collect(), colonies })
        }

        fn compute_heights<'py>(&self, py: Python<'py>, job: &PyJob) -> PyResult<Array<'py, f64>> {
            self.collect_draws(py, job, |_, draw| vec![draw.compute_height()])
        }

        fn bin_splits<'py>(
            &self,
            py: Python<'py>,
            bin_count: usize,
            job: &PyJob,
        ) -> PyResult<Array<'py, f64>> {
            self.collect_draws(py, job, |_, draw| growth::bin_splits(draw, bin_count))
        }

        fn compute_mean_distances<'py>(&self, py: Python<'py>, job: &PyJob) -> PyResult<Array<'py, f64>> {
            self.collect_draws(py, job, |_, draw| distances::compute_mean_distances(draw))
        }

        fn compute_local_branching_index<'py>(
            &self,
            py: Python<'py>,
            relative_scale: f64,
            job: &PyJob,
        ) -> PyResult<Array<'py, f64>> {
            self.collect_draws(py, job, |_, draw| {
                distances::compute_local_branching_index(draw, relative_scale)
            })
        }

        /// Colony `c` has the `pairs` from `offsets[c]` to `offsets[c + 1]`, numbered within the colony.
        fn compute_pair_distances<'py>(
            &self,
            py: Python<'py>,
            pairs: PyReadonlyArray2<u32>,
            offsets: Vec<usize>,
            job: &PyJob,
        ) -> PyResult<Array<'py, f64>> {
            let pairs = pairs.as_slice()?.as_chunks().0;
            self.collect_draws(py, job, |colony, draw| {
                distances::compute_pair_distances(draw, &pairs[offsets[colony]..offsets[colony + 1]])
            })
        }

        fn find_neighbors<'py>(
            &self,
            py: Python<'py>,
            is_included: PyReadonlyArray1<bool>,
            neighbor_counts: Vec<usize>,
            job: &PyJob,
        ) -> PyResult<NeighborArrays<'py>> {
            let is_included = is_included.as_slice()?;
            let blocks = self.map_colonies(py, job, |index, colony, monitor| {
                let cells = self.cell_ranges[index].clone();
                let first_cell = cells.start as u32;
                neighbors::find_neighbors(
                    colony,
                    &is_included[cells],
                    neighbor_counts[index],
                    first_cell,
                    monitor,
                )
            })?;
            let get_blocks = || blocks.iter().flatten();
            Ok(NeighborArrays {
                counts: concatenate(py, get_blocks(), |rows| &rows.counts[..]),
                neighbors: concatenate(py, get_blocks(), |rows| &rows.neighbors[..]),
                probabilities: concatenate(py, get_blocks(), |rows| &rows.probabilities[..]),
                distances: concatenate(py, get_blocks(), |rows| &rows.distances[..]),
            })
        }

        fn detect_expansions<'py>(
            &self,
            py: Python<'py>,
            min_sizes: Vec<u32>,
            prior_odds: f64,
            job: &PyJob,
        ) -> PyResult<ExpansionArrays<'py>> {
            let detect = |colony: usize, draw: &Draw| {
                expansions::detect_expansions(draw, min_sizes[colony], prior_odds)
            };
            let results = job.run(py, |monitor| map_draws(&self.colonies, monitor, detect))?;
            Ok(ExpansionArrays {
                probabilities: concatenate(py, transpose(&results), |result| &result.probabilities[..]),
                labels: concatenate(py, transpose(&results), |result| &result.labels[..]),
                times: concatenate(py, transpose(&results), |result| &result.times[..]),
            })
        }

        fn compute_log_likelihoods<'py>(
            &self,
            py: Python<'py>,
            passes: PassArrays,
            job: &PyJob,
        ) -> PyResult<Array<'py, f64>> {
            let passes = passes.list_passes()?;
            let results: Vec<Vec<f64>> = self.map_colonies(py, job, |index, colony, monitor| {
                let evaluate =
                    |pass| monitor.check_cancelled().map(|()| fitness::compute_log_likelihood(colony, pass));
                passes[index].par_iter().map(evaluate).collect()
            })?;
            Ok(concatenate(py, &results, |values| &values[..]))
        }

        fn compute_offset_posteriors<'py>(
            &self,
            py: Python<'py>,
            passes: PassArrays,
            job: &PyJob,
        ) -> PyResult<Array<'py, f32>> {
            let passes = passes.list_passes()?;
            let results = self.map_colonies(py, job, |index, colony, monitor| {
                fitness::compute_offset_posteriors(colony, &passes[index], monitor)
            })?;
            Ok(concatenate(py, &results, |values| values.as_flattened()))
        }

        fn sum_shared_ancestry<'py>(
            &self,
            py: Python<'py>,
            labels: PyReadonlyArray1<u32>,
            label_count: usize,
            permutation_count: usize,
            size_exponent: f64,
            job: &PyJob,
        ) -> PyResult<Array<'py, f64>> {
            let labels = labels.as_slice()?;
            let labels: Vec<_> = self.cell_ranges.iter().map(|cells| &labels[cells.clone()]).collect();
            let sums = job.run(py, |monitor| {
                let colonies = &self.colonies;
                coupling::sum_shared_ancestry(
                    colonies,
                    &labels,
                    label_count,
                    permutation_count,
                    size_exponent,
                    monitor,
                )
            })?;
            Ok(concatenate(py, &sums, |values| &values[..]))
        }

        fn assign_clades<'py>(
            &self,
            py: Python<'py>,
            time: Option<f64>,
            count: Option<usize>,
            job: &PyJob,
        ) -> PyResult<PartitionArrays<'py>> {
            let cut = time.map(Cut::Time).xor(count.map(Cut::Count));
            let cut =
                cut.ok_or_else(|| PyValueError::new_err("exactly one of time and count is required"))?;
            let partitions =
                self.map_colonies(py, job, |_, colony, _| Ok(clades::assign_clades(colony, cut)))?;
            Ok(PartitionArrays {
                clades: concatenate(py, &partitions, |partition| &partition.clades[..]),
                supports: concatenate(py, &partitions, |partition| &partition.supports[..]),
            })
        }
    }
}
