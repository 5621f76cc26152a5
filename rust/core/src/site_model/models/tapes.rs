//! Tapes whose sites are edited in order, as in DNA Typewriter (Choi et al. 2022).
//!
//! A column is a tape, and its state is the sequence of its symbols. A misread replaces the whole tape.

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::RngExt;
use rustc_hash::FxHashMap;

use super::characters::build_readout_error;
use crate::random::RandomGenerator;
use crate::recording::{Batch, Colony, MISSING, UNEDITED};
use crate::site_model::batch_model::BatchModel;
use crate::site_model::call_matrix::{CallMatrix, UNEDITED_CALL, is_edit};
use crate::site_model::calls::EncodedColony;
use crate::site_model::interface::{CellStatus, DecodedState, RateSource, RecorderModel, SiteModel, Tip};
use crate::site_model::outcome_frequencies::look_up_frequencies;
use crate::site_model::parameters::{MAX_TAPE_LENGTH, Parameter};
use crate::site_model::partial::{Columns, ColumnsMut};
use crate::site_model::process::ProcessSelector;
use crate::site_model::readout_errors::ReadoutErrors;
use crate::site_model::tape_process::{
    EditCountDistribution, MAX_SYMBOL_COUNT, OrderedEdits, decode_symbol, encode_state, encode_symbol,
};
use crate::{Error, Result};

/// Tapes of up to this length use a smaller process than those of up to [`MAX_TAPE_LENGTH`].
const SHORT_TAPE_LENGTH: usize = 5;
/// A tape is truncated after its last edited site if at least this many cells have an edit there.
const MIN_FULL_TAPE_CELL_COUNT: usize = 20;
/// The weight, in edits, with which the symbol frequencies of a site are shrunk toward those of all sites.
const POOLED_FREQUENCY_WEIGHT: f32 = 20.0;

/// The partition of a colony's tapes.
#[derive(Debug, Clone)]
pub(in crate::site_model) struct TapeModel<'a> {
    matrix: &'a CallMatrix,
    site_indices: &'a [usize],
    tapes: Arc<[Tape]>,
    /// The tape length of the process.
    process_length: usize,
}

#[derive(Debug)]
struct Tape {
    /// The colony's sites, in the order in which they are edited.
    sites: Vec<usize>,
    /// The number of leading sites that can be edited.
    capacity: usize,
    /// For each of those sites, the frequency of each call from 1.
    symbol_frequencies: Vec<Vec<f32>>,
    /// One per cell. `None` if the tape is missing, or if its calls do not determine a sequence.
    reads: Vec<Option<TapeRead>>,
}

#[derive(Debug, Clone, Copy)]
struct TapeRead {
    edit_count: usize,
    /// The probability of the sequence in another cell of the colony.
    colony_probability: f32,
    /// The probability of the sequence under a uniform length and independent symbols.
    random_probability: f32,
}

impl TapeRead {
    /// The probability of the sequence, given that it is not the cell's own. A misread of an ordinary cell
    /// changes few symbols, so it resembles the sequences of the colony.
    fn get_foreign_probability(self, status: CellStatus) -> f32 {
        if status == CellStatus::Outlier { self.random_probability } else { self.colony_probability }
    }
}

impl<'a> RecorderModel<'a> for TapeModel<'a> {
    const NAME: &'static str = "tapes";
    const CAN_HAVE_OUTLIERS: bool = true;

    fn validate_batch(_: &BatchModel, batch: &Batch) -> Result<()> {
        if batch.has_counts() { Err(build_readout_error(Self::NAME)) } else { Ok(()) }
    }

    fn from_colony(data: &'a EncodedColony<'a>, model: &BatchModel) -> Result<Self> {
        let colony = data.colony();
        let matrix = data.matrix();
        let site_groups = group_sites_into_tapes(colony, model.parameters[Parameter::TapeLength] as usize);
        let max_length = site_groups.iter().map(Vec::len).max().unwrap_or(0);
        let max_symbol_count = matrix.outcomes().iter().map(Vec::len).max().unwrap_or(0);
        if max_length > MAX_TAPE_LENGTH || max_symbol_count > MAX_SYMBOL_COUNT {
            return Err(Error::LimitExceeded(format!(
                "site_model \"tapes\" allows {MAX_TAPE_LENGTH} sites per tape and {MAX_SYMBOL_COUNT} symbols per \
                 site, got {max_length} and {max_symbol_count}; use site_model \"characters\""
            )));
        }
        let frequencies = estimate_symbol_frequencies(colony, matrix, &site_groups, model);
        Ok(Self {
            matrix,
            site_indices: &colony.site_indices,
            tapes: site_groups.into_iter().map(|sites| Tape::new(sites, matrix, &frequencies)).collect(),
            process_length: if max_length <= SHORT_TAPE_LENGTH { SHORT_TAPE_LENGTH } else { MAX_TAPE_LENGTH },
        })
    }
}

/// Groups the colony's sites by cassette. Sites without one form tapes of `tape_length` consecutive sites.
fn group_sites_into_tapes(colony: &Colony, tape_length: usize) -> Vec<Vec<usize>> {
    let mut tapes = BTreeMap::<_, Vec<usize>>::new();
    for (site, &site_index) in colony.site_indices.iter().enumerate() {
        let key = colony.annotations.get_cassette_id(site_index).ok_or(site_index / tape_length.max(1));
        tapes.entry(key).or_default().push(site);
    }
    let mut tapes: Vec<_> = tapes.into_values().collect();
    tapes.sort_unstable();
    tapes
}

/// The leading edits of a tape in one cell.
fn collect_edits(calls: &[u32], sites: &[usize]) -> Vec<u32> {
    sites.iter().map(|&site| calls[site]).take_while(|&call| is_edit(call)).collect()
}

/// For each site, the frequency of each call from 1. Unless the model has frequencies, each distinct prefix
/// counts as one edit, and a symbol is identified across sites by its allele name or else by its state.
fn estimate_symbol_frequencies(
    colony: &Colony,
    matrix: &CallMatrix,
    tapes: &[Vec<usize>],
    model: &BatchModel,
) -> Vec<Vec<f32>> {
    let mut edit_counts: Vec<_> =
        matrix.outcomes().iter().map(|outcomes| vec![0.0f32; outcomes.len()]).collect();
    for sites in tapes {
        for prefix in count_prefixes(matrix.iter_rows().map(|calls| collect_edits(calls, sites))).keys() {
            if let Some(&call) = prefix.last() {
                edit_counts[sites[prefix.len() - 1]][call as usize - 1] += 1.0;
            }
        }
    }
    let get_symbol = |site: usize, state: i32| {
        colony.annotations.get_allele_id(colony.site_indices[site], state).ok_or(state)
    };
    // Each symbol has a pseudocount of 1.
    let mut pooled_counts = BTreeMap::new();
    for (site, counts) in edit_counts.iter().enumerate() {
        for (&state, count) in matrix.outcomes()[site].iter().zip(counts) {
            *pooled_counts.entry(get_symbol(site, state)).or_insert(1.0f32) += count;
        }
    }
    let pooled_total = pooled_counts.values().sum::<f32>() + 1.0;
    let estimate_site = |(site, counts): (usize, &Vec<f32>)| {
        let outcomes = matrix.outcomes()[site].iter().copied();
        let given_frequencies = &model.sites[colony.site_indices[site]].outcome_frequencies;
        if !given_frequencies.is_empty() {
            return look_up_frequencies(given_frequencies, outcomes);
        }
        let total = counts.iter().sum::<f32>() + POOLED_FREQUENCY_WEIGHT;
        let get_prior_count =
            |state| POOLED_FREQUENCY_WEIGHT * pooled_counts[&get_symbol(site, state)] / pooled_total;
        outcomes.zip(counts).map(|(state, count)| (count + get_prior_count(state)) / total).collect()
    };
    edit_counts.iter().enumerate().map(estimate_site).collect()
}

/// The number of `sequences` that start with each prefix, including the empty one.
fn count_prefixes(sequences: impl Iterator<Item = Vec<u32>>) -> FxHashMap<Vec<u32>, u32> {
    let mut counts = FxHashMap::default();
    for sequence in sequences {
        for length in 0..=sequence.len() {
            *counts.entry(sequence[..length].to_vec()).or_default() += 1;
        }
    }
    counts
}

impl Tape {
    fn new(sites: Vec<usize>, matrix: &CallMatrix, site_frequencies: &[Vec<f32>]) -> Self {
        let edit_counts: Vec<usize> =
            matrix.iter_rows().map(|calls| collect_edits(calls, &sites).len()).collect();
        let max_edit_count = edit_counts.iter().copied().max().unwrap_or(0);
        let max_cell_count = edit_counts.iter().filter(|&&count| count == max_edit_count).count();
        let is_truncated = max_edit_count > 0 && max_cell_count >= MIN_FULL_TAPE_CELL_COUNT;
        let capacity = if is_truncated { max_edit_count } else { sites.len() };
        // A sequence that does not fill the tape ends with the unedited call.
        let read_sequence = |calls: &[u32]| {
            let mut sequence = collect_edits(calls, &sites);
            let later_sites = &sites[sequence.len()..capacity];
            if let Some(&next_site) = later_sites.first() {
                if calls[next_site] != UNEDITED_CALL || later_sites.iter().any(|&site| is_edit(calls[site])) {
                    return None;
                }
                sequence.push(UNEDITED_CALL);
            }
            Some(sequence)
        };
        let prefix_counts = count_prefixes(matrix.iter_rows().filter_map(read_sequence));
        let symbol_frequencies: Vec<_> =
            sites[..capacity].iter().map(|&site| site_frequencies[site].clone()).collect();
        let build_read = |sequence: Vec<u32>| {
            let edit_count = sequence.iter().filter(|&&call| is_edit(call)).count();
            let mut read = TapeRead { edit_count, colony_probability: 1.0, random_probability: 1.0 };
            for (position, &call) in sequence.iter().enumerate() {
                let end_probability = 1.0 / (capacity - position + 1) as f32;
                let probability = match call {
                    UNEDITED_CALL => end_probability,
                    _ => (1.0 - end_probability) * symbol_frequencies[position][call as usize - 1],
                };
                // The cell's own sequence is replaced by a random one.
                let other_count = prefix_counts[&sequence[..=position]] - 1;
                read.colony_probability *=
                    (other_count as f32 + probability) / prefix_counts[&sequence[..position]] as f32;
                read.random_probability *= probability;
            }
            read
        };
        let reads = matrix.iter_rows().map(|calls| read_sequence(calls).map(build_read)).collect();
        Self { sites, capacity, symbol_frequencies, reads }
    }
}

impl TapeModel<'_> {
    /// The number of zeros with which the process pads the start of `tape`.
    fn get_padding(&self, tape: &Tape) -> usize {
        self.process_length - tape.capacity
    }

    /// The padded symbols of a read, and their number.
    fn encode_read(&self, tape: &Tape, cell: usize, read: TapeRead) -> ([f32; MAX_TAPE_LENGTH], usize) {
        let calls = self.matrix.get_calls(cell);
        let padding = self.get_padding(tape);
        let mut symbols = [0.0; MAX_TAPE_LENGTH];
        for (position, &site) in tape.sites[..read.edit_count].iter().enumerate() {
            let call = calls[site];
            symbols[padding + position] =
                encode_symbol(call, tape.symbol_frequencies[position][call as usize - 1]);
        }
        (symbols, padding + read.edit_count)
    }
}

impl SiteModel for TapeModel<'_> {
    fn column_count(&self) -> usize {
        self.tapes.len()
    }

    fn select_process<S: ProcessSelector>(&self) -> S {
        if self.process_length == SHORT_TAPE_LENGTH {
            S::from_process::<{ 2 * SHORT_TAPE_LENGTH + 2 }, OrderedEdits<SHORT_TAPE_LENGTH>>()
        } else {
            S::from_process::<{ 2 * MAX_TAPE_LENGTH + 2 }, OrderedEdits<MAX_TAPE_LENGTH>>()
        }
    }

    /// A tape has the rate of its first site.
    fn get_rate_source(&self, column: usize) -> RateSource {
        RateSource::Site(self.site_indices[self.tapes[column].sites[0]])
    }

    fn get_root_state(&self, column: usize) -> u32 {
        self.get_padding(&self.tapes[column]) as u32
    }

    fn write_tip_partial(&self, tip: Tip, errors: &ReadoutErrors, mut partial: ColumnsMut) {
        let misread_probability = errors.get_misread_probability(tip.status);
        let baseline_row = self.process_length + 1;
        for (column, tape) in self.tapes.iter().enumerate() {
            let Some(read) = tape.reads[tip.cell] else { continue };
            let (symbols, length) = self.encode_read(tape, tip.cell, read);
            partial[(length, column)] = 1.0 - misread_probability;
            partial[(baseline_row, column)] = misread_probability * read.get_foreign_probability(tip.status);
            for (position, &symbol) in symbols[..length].iter().enumerate() {
                partial[(baseline_row + 1 + position, column)] = symbol;
            }
        }
    }

    fn record_tip(
        &mut self,
        tip: Tip,
        states: &[u32],
        errors: &mut ReadoutErrors,
        rng: &mut RandomGenerator,
    ) {
        let misread_probability = errors.get_misread_probability(tip.status);
        for (tape, &state) in self.tapes.iter().zip(states) {
            let Some(read) = tape.reads[tip.cell] else { continue };
            let (symbols, length) = self.encode_read(tape, tip.cell, read);
            let misread_likelihood = misread_probability * read.get_foreign_probability(tip.status);
            let correct_likelihood =
                (1.0 - misread_probability) * f32::from(state == encode_state(&symbols[..length]));
            let is_misread =
                rng.random::<f32>() * (misread_likelihood + correct_likelihood) < misread_likelihood;
            errors.record_call(tip.status, is_misread);
        }
    }

    /// An edit to a symbol that no cell shows is decoded as [`MISSING`].
    fn decode_states(&self, marginals: Columns, states: &mut Vec<DecodedState>) {
        let first_index = states.len();
        let build_unedited =
            |&site_index: &usize| DecodedState { site_index, state: UNEDITED, probability: 1.0 };
        states.extend(self.site_indices.iter().map(build_unedited));
        let length = self.process_length;
        for (column, tape) in self.tapes.iter().enumerate() {
            let elapsed = marginals[(length + 1, column)];
            let counts = EditCountDistribution::new(elapsed, libm::expf(-elapsed), length);
            let get_weight = |prefix_length: usize| marginals[(prefix_length, column)];
            let total_weight: f32 = (0..=length).map(get_weight).sum();
            for (&site, position) in tape.sites.iter().zip(self.get_padding(tape)..length) {
                let tracked: f32 = (position + 1..=length).map(get_weight).sum();
                let untracked: f32 = (0..=position)
                    .map(|start| get_weight(start) * counts.survival[position + 1 - start])
                    .sum();
                let call = decode_symbol(marginals[(length + 2 + position, column)]);
                let alternatives = [
                    (UNEDITED, total_weight - tracked - untracked),
                    (self.matrix.decode_call(site, call as usize), tracked),
                    (MISSING, untracked),
                ];
                let (state, weight) = alternatives
                    .into_iter()
                    .fold(alternatives[0], |best, next| if next.1 > best.1 { next } else { best });
                let decoded = &mut states[first_index + site];
                *decoded = DecodedState { state, probability: weight / total_weight, ..*decoded };
            }
        }
    }
}
