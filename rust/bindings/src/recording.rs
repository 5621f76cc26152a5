//! `_core.Batch`, and the conversion of names from Arrow.

use std::sync::Arc;

use cellkin_core::random::hash_name;
use cellkin_core::recording::{Annotations, Batch, CandidateState, Readout, ReadoutBlock, StateLikelihoods};
use cellkin_core::{NameList, site_model};
use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3, PyUntypedArrayMethods};
use pyo3::prelude::*;

use crate::error::IntoPyResult;
use crate::job::PyJob;

/// The data buffer and the offsets buffer of an Arrow string array.
#[derive(FromPyObject)]
pub struct NameBuffers<'py>(PyReadonlyArray1<'py, u8>, PyReadonlyArray1<'py, i64>);

impl NameBuffers<'_> {
    pub fn to_name_list(&self) -> PyResult<NameList> {
        let Self(bytes, offsets) = self;
        NameList::from_offsets(bytes.as_slice()?, offsets.as_slice()?).into_py_result()
    }
}

/// The matrices of a block, by name, with one row per cell and one column per site.
#[derive(FromPyObject)]
enum ReadoutArrays<'py> {
    Counts {
        #[pyo3(item)]
        total: PyReadonlyArray2<'py, u32>,
        #[pyo3(item)]
        colocalized: PyReadonlyArray2<'py, u32>,
    },
    Characters {
        #[pyo3(item)]
        states: PyReadonlyArray2<'py, i32>,
        #[pyo3(item)]
        scores: Option<PyReadonlyArray3<'py, f32>>,
    },
}

/// `cellkin.recording.blocks.ArrayBlock`.
#[derive(FromPyObject)]
struct ArrayBlock<'py> {
    site_indices: PyReadonlyArray1<'py, isize>,
    arrays: ReadoutArrays<'py>,
}

impl ArrayBlock<'_> {
    fn to_readout_block(&self, first_row: usize) -> PyResult<ReadoutBlock> {
        let (row_count, readout) = match &self.arrays {
            ReadoutArrays::Counts { total, colocalized } => (
                total.shape()[0],
                Readout::Counts {
                    total: total.as_slice()?.into(),
                    colocalized: colocalized.as_slice()?.into(),
                },
            ),
            ReadoutArrays::Characters { states, scores } => {
                let evidence = match scores {
                    Some(array) => Some(StateLikelihoods {
                        state_count: array.shape()[2],
                        log_likelihoods: array.as_slice()?.into(),
                    }),
                    None => None,
                };
                (states.shape()[0], Readout::Characters { states: states.as_slice()?.into(), evidence })
            }
        };
        let site_indices = self.site_indices.as_array().iter().map(|&site| site as usize).collect();
        Ok(ReadoutBlock { rows: first_row..first_row + row_count, site_indices, readout })
    }
}

/// `cellkin.recording.annotations.CoreAnnotations`.
#[derive(FromPyObject)]
struct AnnotationArrays<'py> {
    cassette_ids: Vec<Option<u32>>,
    allele_ids: Vec<Vec<u32>>,
    /// One row per candidate: its row index, site index and state.
    candidate_states: PyReadonlyArray2<'py, i64>,
}

impl AnnotationArrays<'_> {
    fn into_annotations(self) -> PyResult<Annotations> {
        let convert_candidate = |&[row_index, site_index, state]: &[i64; 3]| CandidateState {
            row_index: row_index as usize,
            site_index: site_index as usize,
            state: state as i32,
        };
        let mut candidate_states: Vec<_> =
            self.candidate_states.as_slice()?.as_chunks().0.iter().map(convert_candidate).collect();
        candidate_states.sort_unstable();
        Ok(Annotations { cassette_ids: self.cassette_ids, allele_ids: self.allele_ids, candidate_states })
    }
}

/// The fields of [`site_model::DeletionEvidence`].
#[derive(IntoPyObject)]
struct DeletionEvidenceDict {
    named_pair_count: u64,
    neighboring_pair_count: u64,
    distant_pair_count: u64,
}

/// A copy of a recording, in the core's representation.
#[pyclass(frozen, name = "Batch", module = "cellkin._core")]
pub struct PyBatch(pub Batch);

#[pymethods]
impl PyBatch {
    #[new]
    fn new(
        colonies: NameBuffers,
        offsets: PyReadonlyArray1<i64>,
        cells: NameBuffers,
        site_count: usize,
        blocks: Vec<ArrayBlock>,
        generations: Option<PyReadonlyArray1<u32>>,
        annotations: AnnotationArrays,
    ) -> PyResult<Self> {
        let mut readout_blocks: Vec<ReadoutBlock> = Vec::with_capacity(blocks.len());
        for block in &blocks {
            let first_row = readout_blocks.last().map_or(0, |previous| previous.rows.end);
            readout_blocks.push(block.to_readout_block(first_row)?);
        }
        let batch = Batch {
            colony_names: colonies.to_name_list()?,
            row_offsets: offsets.as_array().iter().map(|&offset| offset as usize).collect(),
            cell_names: cells.to_name_list()?,
            site_count,
            blocks: readout_blocks,
            generation_counts: generations.map(|counts| counts.as_array().to_vec()),
            annotations: Arc::new(annotations.into_annotations()?),
        };
        batch.into_validated().map(Self).into_py_result()
    }

    /// Sums the evidence for multi-site deletions over the colonies.
    fn count_deletion_evidence(&self, py: Python<'_>, job: &PyJob) -> PyResult<DeletionEvidenceDict> {
        let colonies = job.run(py, |monitor| {
            self.0.map_colonies(0, monitor, |colony, _| Ok(site_model::count_deletion_evidence(colony)))
        })?;
        let mut total = site_model::DeletionEvidence::default();
        colonies.into_iter().flatten().for_each(|evidence| total += evidence);
        let site_model::DeletionEvidence { named_pair_count, neighboring_pair_count, distant_pair_count } =
            total;
        Ok(DeletionEvidenceDict { named_pair_count, neighboring_pair_count, distant_pair_count })
    }
}

/// Returns the seeded hash of each name.
#[pyfunction]
pub fn hash_names<'py>(
    py: Python<'py>,
    names: NameBuffers,
    seed: u64,
) -> PyResult<Bound<'py, PyArray1<u64>>> {
    Ok(PyArray1::from_iter(py, names.to_name_list()?.iter().map(|name| hash_name(seed, name))))
}
