//! Hamming distances on bit planes, in which one instruction compares 32 sites of several cells.

use std::ops::Range;

use crate::recording::{MISSING, UNEDITED};
use crate::simd::multiversioned;

const SITES_PER_WORD: usize = u32::BITS as usize;
/// The plane whose bits mark the observed sites.
const OBSERVED_PLANE: usize = 0;
/// The plane whose bits mark the edited sites.
const EDITED_PLANE: usize = 1;
/// This and the later planes hold the binary digits of the states.
const FIRST_STATE_PLANE: usize = 2;

/// Bit-sliced character states.
pub struct HammingProfiles {
    /// The number of cells, plus one for the founder.
    row_count: usize,
    plane_count: usize,
    /// A row-major array of words of sites by planes by rows.
    planes: Vec<u32>,
    /// Whether two different edits count as 2.
    is_weighted: bool,
}

impl HammingProfiles {
    /// Encodes the rows `cells` of the matrix `states`, followed by the founder.
    pub fn new(states: &[i32], site_count: usize, cells: &[u32], is_weighted: bool) -> Self {
        let get_states = |cell: &u32| &states[*cell as usize * site_count..][..site_count];
        let max_state = cells.iter().flat_map(get_states).fold(1, |max_state, &state| max_state.max(state));
        let state_bit_count = (max_state.ilog2() as usize + 1).next_power_of_two().max(2);
        let row_count = cells.len() + 1;
        let plane_count = FIRST_STATE_PLANE + state_bit_count;
        let mut planes = vec![0; site_count.div_ceil(SITES_PER_WORD) * plane_count * row_count];
        let founder_states = vec![UNEDITED; site_count];
        for (row, states) in cells.iter().map(get_states).chain([&*founder_states]).enumerate() {
            for (planes, states) in
                planes.chunks_mut(plane_count * row_count).zip(states.chunks(SITES_PER_WORD))
            {
                planes[OBSERVED_PLANE * row_count + row] = pack_bits(states, |state| state != MISSING);
                planes[EDITED_PLANE * row_count + row] = pack_bits(states, |state| state > UNEDITED);
                for bit in 0..state_bit_count {
                    planes[(FIRST_STATE_PLANE + bit) * row_count + row] =
                        pack_bits(states, |state| state >> bit & 1 == 1);
                }
            }
        }
        Self { row_count, plane_count, planes, is_weighted }
    }

    /// Adds the differences and the number of jointly observed `sites`, between `row` and the first rows.
    pub fn accumulate_terms(&self, row: usize, sites: Range<usize>, sums: &mut [f32], weights: &mut [f32]) {
        let kernel = match self.plane_count - FIRST_STATE_PLANE {
            2 => accumulate_differences::<2>,
            4 => accumulate_differences::<4>,
            8 => accumulate_differences::<8>,
            16 => accumulate_differences::<16>,
            _ => accumulate_differences::<32>,
        };
        kernel(self, row, sites, sums, weights);
    }
}

#[inline(always)]
fn pack_bits(states: &[i32], is_set: impl Fn(i32) -> bool) -> u32 {
    states.iter().rev().fold(0, |word, &state| word << 1 | u32::from(is_set(state)))
}

multiversioned!(
    fn accumulate_differences<const STATE_BIT_COUNT: usize>(
        profiles: &HammingProfiles,
        row: usize,
        sites: Range<usize>,
        sums: &mut [f32],
        weights: &mut [f32],
    ) {
        let column_count = sums.len();
        let weights = &mut weights[..column_count];
        for word in sites.start / SITES_PER_WORD..sites.end.div_ceil(SITES_PER_WORD) {
            let get_plane =
                |plane: usize| &profiles.planes[(word * profiles.plane_count + plane) * profiles.row_count..];
            let mask_sites_before = |site: usize| {
                ((1u64 << site.saturating_sub(word * SITES_PER_WORD).min(SITES_PER_WORD)) - 1) as u32
            };
            let row_observed = get_plane(OBSERVED_PLANE)[row]
                & mask_sites_before(sites.end)
                & !mask_sites_before(sites.start);
            let row_edited = if profiles.is_weighted { get_plane(EDITED_PLANE)[row] } else { 0 };
            let observed = &get_plane(OBSERVED_PLANE)[..column_count];
            let edited = &get_plane(EDITED_PLANE)[..column_count];
            // For each bit of the states: the word of `row`, and the words of the columns.
            let mut state_planes = [(0, observed); STATE_BIT_COUNT];
            for (bit, state_plane) in state_planes.iter_mut().enumerate() {
                let plane = get_plane(FIRST_STATE_PLANE + bit);
                *state_plane = (plane[row], &plane[..column_count]);
            }
            for column in 0..column_count {
                let both_observed = row_observed & observed[column];
                let different = both_observed
                    & state_planes
                        .iter()
                        .fold(0, |mask, (row_word, words)| mask | (row_word ^ words[column]));
                sums[column] +=
                    (different.count_ones() + (different & row_edited & edited[column]).count_ones()) as f32;
                weights[column] += both_observed.count_ones() as f32;
            }
        }
    }
);
