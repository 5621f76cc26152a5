//! Finds the deletions that span neighboring sites, and gives each span a column of its own.
//!
//! Such a deletion shows as one state at each of its sites. Two states of neighboring sites are *linked* if
//! they have one allele name or, without informative names, if they occur in the same cells. A chain of linked
//! states is one deletion. It hides whatever its sites held before, so they become missing in its cells.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Range};

use super::call_matrix::{CallMatrix, is_definite, is_edit};
use crate::recording::{Colony, MISSING, UNEDITED};

/// Two linked states may differ in one cell per this many shared cells, to allow for misreads.
const SHARED_CELLS_PER_MISMATCH: u32 = 20;
/// An edit that replaces one of two states in this many cells is not a misread, and so rules out their link.
const MIN_HERITABLE_MISMATCH_COUNT: u32 = 3;
/// Names are informative if the equal names that co-occur are at least this many times those that do not.
const MIN_NAME_CONSISTENCY_RATIO: u64 = 4;
/// Each pass links the deletions that were partly overwritten by those of the previous pass.
const LINKING_PASS_COUNT: usize = 3;

/// The number of cells with each pair of definite calls at two sites.
type PairCounts = BTreeMap<(u32, u32), u32>;

/// The counts from which to decide whether a recording has multi-site deletions.
#[derive(Debug, Clone, Copy, Default)]
pub struct DeletionEvidence {
    /// The pairs of edits at neighboring sites that have one allele name, in colonies with informative names.
    pub named_pair_count: u64,
    /// The pairs of edits at neighboring sites that occur in exactly the same cells.
    pub neighboring_pair_count: u64,
    /// The same count for as many pairs of distant sites, which can share cells only by chance.
    pub distant_pair_count: u64,
}

impl AddAssign for DeletionEvidence {
    fn add_assign(&mut self, other: Self) {
        self.named_pair_count += other.named_pair_count;
        self.neighboring_pair_count += other.neighboring_pair_count;
        self.distant_pair_count += other.distant_pair_count;
    }
}

/// Counts the evidence for deletions in the calls `matrix` of `colony`.
pub(super) fn count_linked_pairs(colony: &Colony, matrix: &CallMatrix) -> DeletionEvidence {
    let site_count = matrix.column_count();
    let boundaries = collect_boundaries(colony, matrix);
    let named_links = link_by_name(colony, matrix, &boundaries).unwrap_or_default();
    let mut evidence = DeletionEvidence { named_pair_count: named_links.len() as u64, ..Default::default() };
    for site in boundaries.iter().map(|boundary| boundary.left_site) {
        let distant_site = (site + site_count.div_ceil(2)) % site_count;
        if distant_site == site || distant_site == site + 1 {
            continue;
        }
        // Both counts use the same cells, because neighboring sites tend to be missing together.
        let rows = matrix
            .iter_rows()
            .filter(|calls| is_definite(calls[site + 1]) && is_definite(calls[distant_site]));
        let count_links = |other_site: usize| {
            find_cooccurring_edits(&count_call_pairs(rows.clone(), site, other_site), false, |_, _| false)
                .len() as u64
        };
        evidence.neighboring_pair_count += count_links(site + 1);
        evidence.distant_pair_count += count_links(distant_site);
    }
    evidence
}

/// A site and the next one, which may be in the same cassette.
struct Boundary {
    left_site: usize,
    pair_counts: PairCounts,
}

/// Maps `(site, call)` to the call at the next site that belongs to the same deletion.
type Links = BTreeMap<(usize, u32), u32>;

fn collect_boundaries(colony: &Colony, matrix: &CallMatrix) -> Vec<Boundary> {
    let get_cassette_id = |site: usize| colony.annotations.get_cassette_id(colony.site_indices[site]);
    (1..matrix.column_count())
        .filter(|&site| get_cassette_id(site - 1) == get_cassette_id(site))
        .map(|site| Boundary {
            left_site: site - 1,
            pair_counts: count_call_pairs(matrix.iter_rows(), site - 1, site),
        })
        .collect()
}

fn count_call_pairs<'a>(
    rows: impl Iterator<Item = &'a [u32]>,
    left_site: usize,
    right_site: usize,
) -> PairCounts {
    let mut counts = PairCounts::new();
    for calls in rows.filter(|calls| is_definite(calls[left_site]) && is_definite(calls[right_site])) {
        *counts.entry((calls[left_site], calls[right_site])).or_default() += 1;
    }
    counts
}

/// Links the edits that have one name. `None` if no name repeats, or if equal names are separate edits, as
/// are the symbols that a prime editor inserts.
fn link_by_name(colony: &Colony, matrix: &CallMatrix, boundaries: &[Boundary]) -> Option<Links> {
    let iter_named_calls = |site: usize| {
        let get_allele_id =
            move |state: i32| colony.annotations.get_allele_id(colony.site_indices[site], state);
        matrix.outcomes()[site]
            .iter()
            .zip(1..)
            .filter_map(move |(&state, call)| Some((get_allele_id(state)?, call)))
    };
    let mut links = Links::new();
    let mut inconsistent_count = 0;
    for Boundary { left_site, pair_counts } in boundaries {
        let right_calls: BTreeMap<u32, u32> = iter_named_calls(left_site + 1).collect();
        for (allele_id, left_call) in iter_named_calls(*left_site) {
            let Some(&right_call) = right_calls.get(&allele_id) else { continue };
            let shared_count = pair_counts.get(&(left_call, right_call)).copied().unwrap_or(0);
            let left_count = matrix.get_cell_counts(*left_site, left_call).0;
            let right_count = matrix.get_cell_counts(left_site + 1, right_call).0;
            if 2 * shared_count > left_count.min(right_count) {
                links.insert((*left_site, left_call), right_call);
            } else {
                inconsistent_count += 1;
            }
        }
    }
    (!links.is_empty() && links.len() as u64 >= MIN_NAME_CONSISTENCY_RATIO * inconsistent_count)
        .then_some(links)
}

fn link_by_cooccurrence(matrix: &CallMatrix, boundaries: &[Boundary]) -> Links {
    let mut links = Links::new();
    // For each site and call, whether it is linked to the previous site, and whether to the next.
    let mut is_linked: Vec<_> =
        matrix.outcomes().iter().map(|outcomes| vec![[false; 2]; outcomes.len() + 1]).collect();
    for _ in 0..LINKING_PASS_COUNT {
        for Boundary { left_site, pair_counts } in boundaries {
            let is_deletion =
                |side: usize, call: u32| is_linked[left_site + side][call as usize] != [false; 2];
            for (left_call, right_call) in find_cooccurring_edits(pair_counts, true, is_deletion) {
                if !is_linked[*left_site][left_call as usize][1]
                    && !is_linked[left_site + 1][right_call as usize][0]
                {
                    links.insert((*left_site, left_call), right_call);
                    is_linked[*left_site][left_call as usize][1] = true;
                    is_linked[left_site + 1][right_call as usize][0] = true;
                }
            }
        }
    }
    links
}

/// The pairs of edits that occur in the same cells, apart from misreads and from cells in which a deletion has
/// overwritten one of them. `is_deletion` takes the side (0 or 1) and the call.
fn find_cooccurring_edits(
    pair_counts: &PairCounts,
    allows_misreads: bool,
    is_deletion: impl Fn(usize, u32) -> bool,
) -> Vec<(u32, u32)> {
    /// The cells that show a call, apart from those with a deletion on the other side.
    #[derive(Clone, Copy, Default)]
    struct Partners {
        cell_count: u32,
        heritable_edit_count: u32,
    }
    let summarize_pair = |other_side: usize, other_call: u32, cell_count: u32| {
        let is_heritable_edit = is_edit(other_call) && cell_count >= MIN_HERITABLE_MISMATCH_COUNT;
        if is_deletion(other_side, other_call) {
            Partners::default()
        } else {
            Partners { cell_count, heritable_edit_count: u32::from(is_heritable_edit) }
        }
    };
    let mut totals = BTreeMap::<(usize, u32), Partners>::new();
    for (&(left, right), &cell_count) in pair_counts {
        for (side, call, other_call) in [(0, left, right), (1, right, left)] {
            let pair = summarize_pair(1 - side, other_call, cell_count);
            let total = totals.entry((side, call)).or_default();
            total.cell_count += pair.cell_count;
            total.heritable_edit_count += pair.heritable_edit_count;
        }
    }
    let is_cooccurring = |&(&(left, right), &cell_count): &(&(u32, u32), &u32)| {
        is_edit(left)
            && is_edit(right)
            && [(0, left, right), (1, right, left)].into_iter().all(|(side, call, other_call)| {
                let pair = summarize_pair(1 - side, other_call, cell_count);
                let total = totals[&(side, call)];
                total.heritable_edit_count == pair.heritable_edit_count
                    && total.cell_count - pair.cell_count
                        <= u32::from(allows_misreads) * cell_count / SHARED_CELLS_PER_MISMATCH
            })
    };
    pair_counts.iter().filter(is_cooccurring).map(|(&pair, _)| pair).collect()
}

/// The deletions of one run of sites.
#[derive(Debug)]
pub(super) struct Span {
    pub sites: Range<usize>,
    /// For each deletion, its state at each of `sites`. Deletion `i` has the state `i + 1` in the span's column.
    pub deletions: Vec<Vec<i32>>,
}

/// A colony's calls, with one column per site and then one per span.
#[derive(Debug)]
pub(super) struct DeletionEncoding {
    pub matrix: CallMatrix,
    pub spans: Vec<Span>,
}

impl DeletionEncoding {
    pub fn new(colony: &Colony, matrix: &CallMatrix) -> Self {
        let boundaries = collect_boundaries(colony, matrix);
        let links = link_by_name(colony, matrix, &boundaries)
            .unwrap_or_else(|| link_by_cooccurrence(matrix, &boundaries));
        let spans = collect_spans(matrix, &links);
        let site_count = matrix.column_count();
        // Maps `(site, state)` to the column and the state of its deletion.
        let mut deletions_by_state = BTreeMap::new();
        for (span, column) in spans.iter().zip(site_count..) {
            for (states, deletion_state) in span.deletions.iter().zip(1..) {
                let keys = span.sites.clone().zip(states.iter().copied());
                deletions_by_state.extend(keys.map(|key| (key, (column, deletion_state))));
            }
        }
        let column_count = site_count + spans.len();
        let mut states = vec![MISSING; colony.cell_count() * column_count];
        let mut ambiguous_entries = Vec::new();
        for (cell, (calls, row)) in matrix.iter_rows().zip(states.chunks_mut(column_count.max(1))).enumerate()
        {
            for (site, call) in calls.iter().enumerate() {
                let decode_call = |&call: &u32| matrix.decode_call(site, call as usize);
                if !is_definite(*call) {
                    let candidates: Vec<i32> = matrix.get_candidates(call).iter().map(decode_call).collect();
                    let is_substitution = |&state: &i32| !deletions_by_state.contains_key(&(site, state));
                    if !candidates.is_empty() && candidates.iter().all(is_substitution) {
                        ambiguous_entries.push((cell * column_count + site, candidates));
                    }
                } else if let Some(&(column, state)) = deletions_by_state.get(&(site, decode_call(call))) {
                    row[column] = state;
                } else {
                    row[site] = decode_call(call);
                }
            }
            // A site that is neither missing nor deleted shows that no deletion has spanned it.
            for (span, column) in spans.iter().zip(site_count..) {
                if row[column] == MISSING && row[span.sites.clone()].iter().any(|&state| state != MISSING) {
                    row[column] = UNEDITED;
                }
            }
        }
        Self { matrix: CallMatrix::from_states(&states, column_count, &ambiguous_entries), spans }
    }
}

/// Follows each chain of links, and groups the chains by the sites that they cover.
fn collect_spans(matrix: &CallMatrix, links: &Links) -> Vec<Span> {
    let mut remaining_links = links.clone();
    let mut deletions_by_span = BTreeMap::<(usize, usize), Vec<Vec<i32>>>::new();
    while let Some((&(first_site, mut call), _)) = remaining_links.first_key_value() {
        let mut states = vec![matrix.decode_call(first_site, call as usize)];
        let mut site = first_site;
        while let Some(next_call) = remaining_links.remove(&(site, call)) {
            site += 1;
            call = next_call;
            states.push(matrix.decode_call(site, call as usize));
        }
        deletions_by_span.entry((first_site, site + 1)).or_default().push(states);
    }
    deletions_by_span
        .into_iter()
        .map(|((start, end), deletions)| Span { sites: start..end, deletions })
        .collect()
}
