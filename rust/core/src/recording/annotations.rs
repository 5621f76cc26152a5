//! What a recording's source says about its sites and entries, beyond the matrix of states.

/// One of the states that an ambiguous entry may have. The matrix holds such an entry as missing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CandidateState {
    /// The row of the cell in the batch.
    pub row_index: usize,
    /// The index of the site in the batch.
    pub site_index: usize,
    /// The unedited state, or an edit.
    pub state: i32,
}

/// The annotations of a whole batch, which its colonies share. Each list is empty if the source has no such data.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Annotations {
    /// For each site, an identifier of its cassette, if that is known.
    pub cassette_ids: Vec<Option<u32>>,
    /// For each site, an identifier of the allele name of each state from 1. Equal names have equal identifiers.
    pub allele_ids: Vec<Vec<u32>>,
    /// In ascending order.
    pub candidate_states: Vec<CandidateState>,
}

impl Annotations {
    /// The cassette of a site of the batch, if it is known.
    pub fn get_cassette_id(&self, site_index: usize) -> Option<u32> {
        self.cassette_ids.get(site_index).copied().flatten()
    }

    /// The identifier of the allele name of an edited `state`, if it has a name.
    pub fn get_allele_id(&self, site_index: usize, state: i32) -> Option<u32> {
        self.allele_ids.get(site_index)?.get(usize::try_from(state - 1).ok()?).copied()
    }

    /// The candidates of the ambiguous entries of one row, in order of site and state.
    pub fn get_candidate_states(&self, row_index: usize) -> &[CandidateState] {
        let start = self.candidate_states.partition_point(|candidate| candidate.row_index < row_index);
        let later = &self.candidate_states[start..];
        &later[..later.partition_point(|candidate| candidate.row_index == row_index)]
    }
}
