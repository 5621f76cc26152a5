//! A colony's characters, encoded once for all of its chains.

use std::sync::OnceLock;

use super::call_matrix::{AmbiguousEntry, CallMatrix, MISSING_CALL};
use super::deletion_alleles::{DeletionEncoding, DeletionEvidence, count_linked_pairs};
use crate::recording::{CellGroups, Colony, Readout};

/// Two sites are in one cassette if the sets of cells that lack them have at least this Jaccard index.
const MIN_CASSETTE_JACCARD_INDEX: f64 = 0.8;
/// The number of cells of one colony on which the evidence for deletions is counted.
const MAX_EVIDENCE_CELL_COUNT: usize = 2000;

/// A set of cells that have equal tip partials.
#[derive(Debug, Clone, Copy)]
pub(crate) struct CellGroup {
    pub index: u32,
    pub cell_count: u32,
}

/// A colony with its states encoded as consecutive calls. For counts, there are no calls or cassettes.
#[derive(Debug)]
pub(crate) struct EncodedColony<'a> {
    colony: &'a Colony,
    /// Cells by sites.
    matrix: CallMatrix,
    /// Computed on first use, because only the model of deletions needs it.
    deletion_encoding: OnceLock<DeletionEncoding>,
    /// The group of each cell. Computed on first use, because enumeration does not need it.
    groups: OnceLock<Vec<CellGroup>>,
    /// 0 if no entry is missing.
    cassette_count: usize,
    /// Cells by cassettes: whether all sites of the cassette are missing.
    is_cassette_missing: Vec<bool>,
}

impl<'a> EncodedColony<'a> {
    pub fn new(colony: &'a Colony) -> Self {
        let matrix = match &colony.readout {
            Readout::Counts { .. } => CallMatrix::default(),
            Readout::Characters { states, evidence: Some(evidence) } => {
                let outcomes = vec![Vec::from_iter(1..evidence.state_count as i32); colony.site_count()];
                CallMatrix::from_outcomes(states, outcomes, &collect_ambiguous_entries(colony))
            }
            Readout::Characters { states, evidence: None } => {
                CallMatrix::from_states(states, colony.site_count(), &collect_ambiguous_entries(colony))
            }
        };
        let has_missing_calls = matrix.iter_rows().any(|calls| calls.contains(&MISSING_CALL));
        let cassettes =
            if has_missing_calls { detect_cassettes(&matrix, colony.cell_count()) } else { Vec::new() };
        let mut is_cassette_missing = Vec::new();
        for calls in matrix.iter_rows() {
            let is_missing = |sites: &Vec<usize>| sites.iter().all(|&site| calls[site] == MISSING_CALL);
            is_cassette_missing.extend(cassettes.iter().map(is_missing));
        }
        Self {
            colony,
            matrix,
            deletion_encoding: OnceLock::new(),
            groups: OnceLock::new(),
            cassette_count: cassettes.len(),
            is_cassette_missing,
        }
    }

    pub fn colony(&self) -> &'a Colony {
        self.colony
    }

    #[inline]
    pub fn get_group(&self, cell: u32) -> CellGroup {
        let list_groups = || {
            let groups = group_indistinguishable_cells(self.colony);
            let sizes = groups.compute_sizes();
            groups
                .group_indices()
                .iter()
                .map(|&index| CellGroup { index, cell_count: sizes[index as usize] })
                .collect()
        };
        self.groups.get_or_init(list_groups)[cell as usize]
    }

    /// One column per site.
    pub(super) fn matrix(&self) -> &CallMatrix {
        &self.matrix
    }

    pub(super) fn get_deletion_encoding(&self) -> &DeletionEncoding {
        self.deletion_encoding.get_or_init(|| DeletionEncoding::new(self.colony, &self.matrix))
    }

    pub(super) fn cassette_count(&self) -> usize {
        self.cassette_count
    }

    /// The fraction of the cassettes that the cell lacks.
    pub fn compute_missing_fraction(&self, cell: usize) -> f32 {
        let missing_count = self.get_missing_cassettes(cell).iter().filter(|&&is_missing| is_missing).count();
        missing_count as f32 / self.cassette_count.max(1) as f32
    }

    /// For each cassette, whether the cell lacks all of its sites.
    #[inline]
    pub(super) fn get_missing_cassettes(&self, cell: usize) -> &[bool] {
        &self.is_cassette_missing[cell * self.cassette_count..][..self.cassette_count]
    }
}

/// Groups the cells that have equal tip partials. Cells with equal calls may differ in their scores.
pub(crate) fn group_indistinguishable_cells(colony: &Colony) -> CellGroups {
    match colony.readout {
        _ if colony.site_indices.is_empty() => CellGroups::from_single_group(colony.cell_names.len()),
        Readout::Characters { evidence: Some(_), .. } => CellGroups::from_singletons(colony.cell_names.len()),
        _ => CellGroups::from_identical_cells(colony).split_by_candidate_states(colony),
    }
}

/// Counts the evidence for deletions in the leading cells of `colony`.
pub fn count_deletion_evidence(colony: &Colony) -> DeletionEvidence {
    let colony = &colony.select_cells(&Vec::from_iter(0..colony.cell_count().min(MAX_EVIDENCE_CELL_COUNT)));
    count_linked_pairs(colony, EncodedColony::new(colony).matrix())
}

fn collect_ambiguous_entries(colony: &Colony) -> Vec<AmbiguousEntry> {
    let mut entries = Vec::new();
    for (cell, &row_index) in colony.row_indices.iter().enumerate() {
        let candidates = colony.annotations.get_candidate_states(row_index);
        for candidates in candidates.chunk_by(|first, second| first.site_index == second.site_index) {
            if let Ok(site) = colony.site_indices.binary_search(&candidates[0].site_index) {
                let states = candidates.iter().map(|candidate| candidate.state).collect();
                entries.push((cell * colony.site_count() + site, states));
            }
        }
    }
    entries
}

/// Groups the sites that are missing in nearly the same cells.
fn detect_cassettes(matrix: &CallMatrix, cell_count: usize) -> Vec<Vec<usize>> {
    let site_count = matrix.column_count();
    // For each site, a bit set of the cells in which it is missing.
    let mut missing_cells = vec![vec![0u64; cell_count.div_ceil(64)]; site_count];
    for (cell, calls) in matrix.iter_rows().enumerate() {
        for (cells, &call) in missing_cells.iter_mut().zip(calls) {
            cells[cell / 64] |= u64::from(call == MISSING_CALL) << (cell % 64);
        }
    }
    let is_same_cassette = |first_site: usize, second_site: usize| {
        let count_cells = |combine: fn(u64, u64) -> u64| -> u32 {
            let words = missing_cells[first_site].iter().zip(&missing_cells[second_site]);
            words.map(|(&first, &second)| combine(first, second).count_ones()).sum()
        };
        let intersection_size = count_cells(|a, b| a & b);
        intersection_size > 0
            && f64::from(intersection_size)
                >= MIN_CASSETTE_JACCARD_INDEX * f64::from(count_cells(|a, b| a | b))
    };
    let mut cassettes: Vec<Vec<usize>> = Vec::new();
    for site in 0..site_count {
        match cassettes.iter_mut().rev().find(|cassette| is_same_cassette(cassette[0], site)) {
            Some(cassette) => cassette.push(site),
            None => cassettes.push(vec![site]),
        }
    }
    cassettes
}
