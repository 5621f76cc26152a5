//! The character matrix that parsimony and least squares score.

use std::borrow::Cow;
use std::cmp::Ordering;

use crate::recording::{Colony, MISSING, Readout, UNEDITED};

/// The state called for a scratchpad whose transcripts are mostly not colocalized.
const COLLAPSED: i32 = 1;

/// One discrete state per cell and site.
#[derive(Debug, Clone)]
pub struct StateMatrix<'a> {
    /// Number of rows.
    pub cell_count: usize,
    /// Number of columns.
    pub site_count: usize,
    /// The states in row-major order.
    pub states: Cow<'a, [i32]>,
}

impl<'a> StateMatrix<'a> {
    /// Borrows the states of a character readout, or calls each scratchpad of a count readout by the majority
    /// of its transcripts: intact (0), collapsed (1), or missing if there are none or they are evenly split.
    pub fn from_readout(readout: &'a Readout, cell_count: usize, site_count: usize) -> Self {
        let call_state =
            |(&total, &colocalized): (&u32, &u32)| match (2 * u64::from(colocalized)).cmp(&total.into()) {
                Ordering::Greater => UNEDITED,
                Ordering::Less => COLLAPSED,
                Ordering::Equal => MISSING,
            };
        let states = match readout {
            Readout::Characters { states, .. } => states.into(),
            Readout::Counts { total, colocalized } => total.iter().zip(colocalized).map(call_state).collect(),
        };
        Self { cell_count, site_count, states }
    }

    /// Applies [`Self::from_readout`] to the readout of `colony`.
    pub fn from_colony(colony: &'a Colony) -> Self {
        Self::from_readout(&colony.readout, colony.cell_count(), colony.site_count())
    }

    /// Gets the states of one cell.
    #[inline]
    pub fn get_row(&self, cell_index: usize) -> &[i32] {
        &self.states[cell_index * self.site_count..][..self.site_count]
    }

    /// Copies the rows at `cell_indices`, in that order.
    pub fn select_cells(&self, cell_indices: &[usize]) -> StateMatrix<'static> {
        let mut states = Vec::with_capacity(cell_indices.len() * self.site_count);
        for &cell_index in cell_indices {
            states.extend_from_slice(self.get_row(cell_index));
        }
        StateMatrix { cell_count: cell_indices.len(), site_count: self.site_count, states: states.into() }
    }

    /// Finds the largest state, which is [`UNEDITED`] if there are no edits.
    pub fn find_max_state(&self) -> i32 {
        self.states.iter().copied().fold(UNEDITED, i32::max)
    }
}
