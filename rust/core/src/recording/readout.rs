//! The measured values of cells at recorder sites.

/// The character state of a site that has not been edited.
pub const UNEDITED: i32 = 0;
/// The character state of a site that was not observed.
pub const MISSING: i32 = -1;

/// Row-major matrices of cells by sites. An *entry* is the flat index `cell * site_count + site`.
#[derive(Debug, Clone, PartialEq)]
pub enum Readout {
    /// Transcript counts of MEMOIR barcodes (Frieda et al. 2017).
    Counts {
        /// The number of transcripts of the barcode.
        total: Vec<u32>,
        /// The number of those transcripts that colocalize with an intact scratchpad.
        colocalized: Vec<u32>,
    },
    /// A character matrix.
    Characters {
        /// [`UNEDITED`], [`MISSING`], or a positive integer that identifies an edit outcome.
        states: Vec<i32>,
        /// The likelihoods from which the states were called, if the recorder is read by imaging.
        evidence: Option<StateLikelihoods>,
    },
}

/// The log-likelihood of each character state, for each entry of a [`Readout`].
#[derive(Debug, Clone, PartialEq)]
pub struct StateLikelihoods {
    /// The number of states per entry.
    pub state_count: usize,
    /// A row-major array of cells by sites by states; NaN where no likelihood was measured.
    pub log_likelihoods: Vec<f32>,
}

impl StateLikelihoods {
    fn select_entries(&self, entries: &[usize]) -> Self {
        let state_count = self.state_count;
        let get_entry = |entry: &usize| &self.log_likelihoods[entry * state_count..][..state_count];
        Self { state_count, log_likelihoods: entries.iter().flat_map(get_entry).copied().collect() }
    }
}

impl Readout {
    /// Whether `entry` has at least one transcript, or a state other than [`MISSING`].
    #[inline]
    pub fn is_observed(&self, entry: usize) -> bool {
        match self {
            Self::Counts { total, .. } => total[entry] > 0,
            Self::Characters { states, .. } => states[entry] != MISSING,
        }
    }

    /// Whether every matrix has exactly `entry_count` entries.
    pub(super) fn has_entry_count(&self, entry_count: usize) -> bool {
        match self {
            Self::Counts { total, colocalized } => {
                total.len() == entry_count && colocalized.len() == entry_count
            }
            Self::Characters { states, evidence } => {
                states.len() == entry_count
                    && evidence.as_ref().is_none_or(|evidence| {
                        evidence.log_likelihoods.len() == entry_count * evidence.state_count
                    })
            }
        }
    }

    /// Copies the given `entries` of every matrix, in order.
    pub(crate) fn select_entries(&self, entries: &[usize]) -> Self {
        match self {
            Self::Counts { total, colocalized } => Self::Counts {
                total: gather_values(total, entries),
                colocalized: gather_values(colocalized, entries),
            },
            Self::Characters { states, evidence } => Self::Characters {
                states: gather_values(states, entries),
                evidence: evidence.as_ref().map(|evidence| evidence.select_entries(entries)),
            },
        }
    }

    /// Copies the submatrices with the given `rows` and `columns`, which may repeat, from matrices that have
    /// `column_count` columns.
    pub(super) fn select_submatrix(&self, rows: &[usize], columns: &[usize], column_count: usize) -> Self {
        let mut entries = Vec::with_capacity(rows.len() * columns.len());
        for row in rows {
            entries.extend(columns.iter().map(|column| row * column_count + column));
        }
        self.select_entries(&entries)
    }
}

pub(super) fn gather_values<T: Copy>(values: &[T], indices: &[usize]) -> Vec<T> {
    indices.iter().map(|&index| values[index]).collect()
}
