//! The process of a tape, to which edits append symbols at a constant rate until it is full.
//!
//! A partial tracks one sequence of symbols. The likelihood of a set of cells is a constant *baseline*, at which
//! all their reads are errors, plus a *peak* at each prefix of that sequence. Where two sequences diverge, only
//! the dominant one is kept. Without errors neither has a peak there, so the likelihood is then exact.
//!
//! | Rows | Inside partial | Outside partial |
//! |---|---|---|
//! | 0 to L | The peak at the prefix of each length | The probability of that prefix at an earlier point |
//! | L + 1 | Baseline | The expected edit count since that point |
//! | The last L | The symbols; 0 beyond the end of the sequence | The same |
//!
//! A tape with fewer than L sites starts with a prefix of zeros.

use rand::RngExt;

use super::parameters::MAX_TAPE_LENGTH;
use super::process::{BranchColumn, BranchHistory, Process};
use crate::random::{RandomGenerator, sample_categorical};
use crate::simd::{fast_exp, fast_ln};

/// The low mantissa bits of a symbol hold its call.
const CALL_MASK: u32 = (1 << 12) - 1;
/// The largest number of different symbols at one site.
pub(super) const MAX_SYMBOL_COUNT: usize = CALL_MASK as usize;
/// The low bits of a state hold the length of its sequence, and the others a hash of the symbols.
const LENGTH_MASK: u32 = 0xf;
/// The hash of a sequence that no cell shows.
const UNOBSERVED_SEQUENCE: u32 = !LENGTH_MASK;
const MAX_REJECTION_COUNT: usize = 100;

/// One value for each length of a prefix.
pub(super) type LengthTable = [f32; MAX_TAPE_LENGTH + 1];

/// A `for` loop over a range within `0..=MAX_TAPE_LENGTH` that is always unrolled. The compiler leaves nested
/// loops rolled, and then cannot vectorize the kernels.
macro_rules! unroll {
    ($index:ident in $range:expr => $body:block) => { unroll!(@ $index, $range, $body, 0 1 2 3 4 5 6 7 8) };
    ($index:ident in rev $range:expr => $body:block) => { unroll!(@ $index, $range, $body, 8 7 6 5 4 3 2 1 0) };
    (@ $index:ident, $range:expr, $body:block, $($value:literal)*) => {{
        let std::ops::Range { start, end } = $range;
        $(let $index: usize = std::convert::identity($value); if start <= $index && $index < end $body)*
    }};
}

/// Packs a symbol into one value, which approximates its `frequency` and differs for each `call`.
#[inline]
pub(super) fn encode_symbol(call: u32, frequency: f32) -> f32 {
    f32::from_bits(frequency.to_bits() & !CALL_MASK | call)
}

#[inline]
pub(super) fn decode_symbol(symbol: f32) -> u32 {
    symbol.to_bits() & CALL_MASK
}

/// The state of a tape that holds `symbols`. Leading zeros do not change the hash.
#[inline]
pub(super) fn encode_state(symbols: &[f32]) -> u32 {
    let hash = symbols
        .iter()
        .fold(0u32, |hash, symbol| (hash.rotate_left(5) ^ symbol.to_bits()).wrapping_mul(0x9e37_79b9));
    hash & !LENGTH_MASK | symbols.len() as u32
}

/// The distribution of the number of edits in an interval, for a tape of at most L sites.
pub(super) struct EditCountDistribution {
    /// The Poisson probability of each count below L.
    pub pmf: LengthTable,
    /// The probability of at least each count.
    pub survival: LengthTable,
}

impl EditCountDistribution {
    #[inline(always)]
    pub fn new(expected_count: f32, no_edit_probability: f32, length: usize) -> Self {
        let mut pmf = [no_edit_probability; MAX_TAPE_LENGTH + 1];
        let mut complement = 1.0;
        unroll!(count in 0..length => {
            complement -= pmf[count];
            pmf[count + 1] = pmf[count] * expected_count * (1.0 / (count + 1) as f32);
        });
        // The complement cancels for a small mean, where the tail is nearly a geometric series.
        let ratio = expected_count * (1.0 / (length + 1) as f32);
        let series = pmf[length] * (1.0 + ratio * (1.0 + ratio * 0.9));
        let mut survival = [1.0; MAX_TAPE_LENGTH + 1];
        survival[length] = if ratio < 0.25 { series } else { complement };
        unroll!(count in rev 1..length => { survival[count] = survival[count + 1] + pmf[count]; });
        Self { pmf, survival }
    }
}

/// The process of tapes of `L` sites, which takes `2 * L + 2` rows.
pub(super) struct OrderedEdits<const L: usize>;

impl<const L: usize> OrderedEdits<L> {
    const BASELINE_ROW: usize = L + 1;
    const ELAPSED_ROW: usize = L + 1;
    const FIRST_SYMBOL_ROW: usize = L + 2;

    /// For each length, whether the two sequences have the same prefix of that length.
    #[inline(always)]
    fn match_prefixes<const ROWS: usize>(
        first: &[f32; ROWS],
        second: &[f32; ROWS],
    ) -> [bool; MAX_TAPE_LENGTH + 1] {
        let mut is_common = [true; MAX_TAPE_LENGTH + 1];
        unroll!(position in 0..L => {
            let row = Self::FIRST_SYMBOL_ROW + position;
            is_common[position + 1] = is_common[position] & (first[row] == second[row]);
        });
        is_common
    }

    /// The probability of each prefix of the `inside` sequence under `outside`, and the total probability.
    #[inline(always)]
    fn compute_prefix_probabilities<const ROWS: usize>(
        outside: &[f32; ROWS],
        inside: &[f32; ROWS],
    ) -> (LengthTable, f32) {
        let elapsed = outside[Self::ELAPSED_ROW];
        let counts = EditCountDistribution::new(elapsed, fast_exp(-elapsed), L);
        let is_common = Self::match_prefixes(outside, inside);
        let mut probabilities = [0.0; MAX_TAPE_LENGTH + 1];
        let mut total = 0.0;
        unroll!(start in 0..L + 1 => {
            total += outside[start];
            let mut weight = if is_common[start] { outside[start] } else { 0.0 };
            unroll!(end in start..L => {
                probabilities[end] += weight * counts.pmf[end - start];
                weight *= inside[Self::FIRST_SYMBOL_ROW + end];
            });
            probabilities[L] += weight * counts.survival[L - start];
        });
        (probabilities, total)
    }
}

impl<const ROWS: usize, const L: usize> Process<ROWS> for OrderedEdits<L> {
    const INSIDE_ROW_COUNT: usize = L + 2;
    const OUTSIDE_ROW_COUNT: usize = L + 1;
    const MISSING_DATA_PARTIAL: [f32; ROWS] = {
        assert!(ROWS == 2 * L + 2 && L <= MAX_TAPE_LENGTH);
        let mut column = [0.0; ROWS];
        column[Self::BASELINE_ROW] = 1.0;
        column
    };

    #[inline(always)]
    fn propagate_to_parent(mut inside: [f32; ROWS], no_edit_probability: f32, _: [f32; ROWS]) -> [f32; ROWS] {
        let counts = EditCountDistribution::new(-fast_ln(no_edit_probability), no_edit_probability, L);
        unroll!(start in 0..L => {
            let mut peak = counts.survival[L - start] * inside[L];
            unroll!(end in rev start..L => {
                peak = counts.pmf[end - start] * inside[end] + inside[Self::FIRST_SYMBOL_ROW + end] * peak;
            });
            inside[start] = peak;
        });
        inside
    }

    #[inline(always)]
    fn propagate_to_child(mut outside: [f32; ROWS], no_edit_probability: f32, _: [f32; ROWS]) -> [f32; ROWS] {
        outside[Self::ELAPSED_ROW] -= fast_ln(no_edit_probability);
        outside
    }

    #[inline(always)]
    fn multiply_partials(left: [f32; ROWS], right: [f32; ROWS]) -> [f32; ROWS] {
        let is_common = Self::match_prefixes(&left, &right);
        let left_baseline = left[Self::BASELINE_ROW];
        let right_baseline = right[Self::BASELINE_ROW];
        let mut left_excess = 0.0;
        unroll!(length in 1..L + 1 => {
            let difference = left[length] * right_baseline - right[length] * left_baseline;
            left_excess += if is_common[length] { 0.0 } else { difference };
        });
        let is_left_dominant = left_excess > 0.0;
        let mut product = [left_baseline * right_baseline; ROWS];
        unroll!(length in 0..L + 1 => {
            let left_peak = left[length] * right_baseline;
            let right_peak = right[length] * left_baseline;
            let dominant_peak = if is_left_dominant { left_peak } else { right_peak };
            let common_peak = left[length] * right[length] + left_peak + right_peak;
            product[length] = if is_common[length] { common_peak } else { dominant_peak };
        });
        unroll!(position in 0..L => {
            let row = Self::FIRST_SYMBOL_ROW + position;
            product[row] = if is_left_dominant { left[row] } else { right[row] };
        });
        product
    }

    /// Either the subtree restricts the tape to a prefix of its sequence, or it only scales the distribution by
    /// its baseline. The result is the more probable of the two.
    #[inline(always)]
    fn condition_on_subtree(outside: [f32; ROWS], inside: [f32; ROWS]) -> [f32; ROWS] {
        let (probabilities, total) = Self::compute_prefix_probabilities(&outside, &inside);
        let baseline = inside[Self::BASELINE_ROW];
        let mut peak_total = 0.0;
        unroll!(length in 0..L + 1 => { peak_total += probabilities[length] * inside[length]; });
        let is_restricted = peak_total > total * baseline;
        let mut conditioned = [if is_restricted { 0.0 } else { outside[Self::ELAPSED_ROW] }; ROWS];
        unroll!(length in 0..L + 1 => {
            let restricted = probabilities[length] * (inside[length] + baseline);
            conditioned[length] = if is_restricted { restricted } else { outside[length] * baseline };
        });
        unroll!(position in 0..L => {
            let row = Self::FIRST_SYMBOL_ROW + position;
            conditioned[row] = if is_restricted { inside[row] } else { outside[row] };
        });
        conditioned
    }

    #[inline(always)]
    fn compute_joint_likelihood(outside: [f32; ROWS], inside: [f32; ROWS]) -> f32 {
        let (probabilities, total) = Self::compute_prefix_probabilities(&outside, &inside);
        let mut likelihood = total * inside[Self::BASELINE_ROW];
        unroll!(length in 0..L + 1 => { likelihood += probabilities[length] * inside[length]; });
        likelihood
    }

    #[inline(always)]
    fn is_absorbing(state: u32) -> bool {
        (state & LENGTH_MASK) as usize == L
    }

    fn sample_branch(
        parent_state: u32,
        branch: BranchColumn<ROWS>,
        rng: &mut RandomGenerator,
    ) -> BranchHistory {
        let BranchColumn { inside, expected_edit_count, no_edit_probability, .. } = branch;
        let symbols = &inside[Self::FIRST_SYMBOL_ROW..];
        let start = (parent_state & LENGTH_MASK) as usize;
        let counts = EditCountDistribution::new(expected_edit_count, no_edit_probability, L);
        // By edit count, the weights of the tracked symbols and of any symbols.
        let mut weights = [[0.0; 2]; MAX_TAPE_LENGTH + 1];
        let mut symbol_probability = f32::from(parent_state == encode_state(&symbols[..start]));
        for (edit_count, end) in (start..=L).enumerate() {
            let probability = if end == L { counts.survival[edit_count] } else { counts.pmf[edit_count] };
            weights[edit_count] =
                [probability * symbol_probability * inside[end], probability * inside[Self::BASELINE_ROW]];
            symbol_probability *= symbols.get(end).unwrap_or(&0.0);
        }
        let index = sample_categorical(rng, weights.as_flattened()).map_or(0, |(index, _)| index);
        let edit_count = index / 2;
        let end = start + edit_count;
        let child_state = match index {
            0 | 1 => parent_state,
            _ if index.is_multiple_of(2) => encode_state(&symbols[..end]),
            _ => UNOBSERVED_SEQUENCE | end as u32,
        };
        let exposure = if end == L { sample_filling_time(edit_count, expected_edit_count, rng) } else { 1.0 };
        BranchHistory { child_state, edit_count: edit_count as u32, exposure }
    }
}

/// Samples the time of the last of `edit_count` edits, as a fraction of its branch, from a truncated gamma
/// distribution.
fn sample_filling_time(edit_count: usize, expected_edit_count: f32, rng: &mut RandomGenerator) -> f32 {
    let mut time = 1.0;
    for _ in 0..MAX_REJECTION_COUNT {
        time = libm::powf(rng.random(), 1.0 / edit_count as f32);
        if rng.random::<f32>() < libm::expf(-expected_edit_count * time) {
            break;
        }
    }
    time
}
