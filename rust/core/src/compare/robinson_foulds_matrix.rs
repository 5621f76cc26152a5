//! Robinson-Foulds distances between all pairs of many trees.
//!
//! Clades are identified by 128-bit hashes. Among a billion clades, the probability of any collision is
//! below 1e-20.

use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashTable;
use rayon::prelude::*;

use super::leaf_depths::LeafDepthEncoding;
use super::leaf_index::LeafIndex;
use super::pair::build_leaf_mismatch_error;
use crate::memory::allocate_filled;
use crate::simd::multiversioned;
use crate::tree::{Tree, hash_cell_128};
use crate::{Error, ProgressMonitor, Result};

/// The matrix of this many trees takes 10 GB.
const MAX_TREE_COUNT: usize = 50_000;
/// A clade that occurs in more than one in this many trees is faster as a bitmap than as a posting list.
const MAX_BITMAP_SPARSITY: usize = 16;
const CLADES_PER_WORD: usize = u32::BITS as usize;
const MAX_INITIAL_CAPACITY: usize = 100_000;
/// Each shard scans all hashes, so more shards would save little time.
const MAX_SHARD_COUNT: usize = 4;

/// Computes the row-major matrix of distances between `trees`, which must all have the same leaves.
pub fn compute_robinson_foulds_matrix(
    trees: &[Arc<Tree>],
    is_rooted: bool,
    monitor: &ProgressMonitor,
) -> Result<Vec<i32>> {
    let tree_count = trees.len();
    if tree_count > MAX_TREE_COUNT {
        return Err(Error::LimitExceeded(format!(
            "trees has {tree_count} entries, which are too many; give at most {MAX_TREE_COUNT}"
        )));
    }
    if tree_count == 0 {
        return Ok(Vec::new());
    }
    let mut matrix =
        allocate_filled(0, tree_count * tree_count, "the Robinson-Foulds matrix", "compare fewer trees")?;
    let clade_hashes = hash_all_clades(trees, is_rooted, monitor)?;
    // The clades are partitioned by hash, so that threads build independent indices.
    let shard_count = rayon::current_num_threads().min(MAX_SHARD_COUNT);
    let build_shard = |shard| {
        InvertedCladeIndex::from_clades(DistinctClades::from_shard(&clade_hashes, shard, shard_count))
    };
    let shards: Vec<InvertedCladeIndex> = (0..shard_count).into_par_iter().map(build_shard).collect();
    let clade_counts: Vec<i32> = clade_hashes.into_iter().map(|hashes| hashes.len() as i32).collect();
    matrix.par_chunks_mut(tree_count).enumerate().try_for_each(|(tree, row)| {
        let clade_count = clade_counts[tree];
        row.iter_mut()
            .zip(&clade_counts)
            .for_each(|(distance, other_count)| *distance = clade_count + other_count);
        shards.iter().for_each(|shard| shard.subtract_shared_clades(tree, row));
        row[tree] = 0;
        monitor.check_cancelled()
    })?;
    Ok(matrix)
}

/// Hashes the nontrivial clades of each tree. The hash of a split is the smaller hash of its two sides.
fn hash_all_clades(
    trees: &[Arc<Tree>],
    is_rooted: bool,
    monitor: &ProgressMonitor,
) -> Result<Vec<Vec<u128>>> {
    let (_, first_leaf_nodes) = LeafDepthEncoding::encode_tree(&trees[0]);
    let first_leaf_hashes: Vec<u128> = (0..first_leaf_nodes.len() as u32).map(hash_cell_128).collect();
    let leaf_index = LeafIndex::new(&trees[0], first_leaf_nodes)?;
    let combine_hashes = |hashes: &[u128]| hashes.iter().fold(0, |combined, hash| combined ^ hash);
    let root_hash = combine_hashes(&first_leaf_hashes);
    let hash_tree_clades = |tree: &Arc<Tree>| {
        monitor.check_cancelled().ok()?;
        let (encoding, leaf_nodes) = LeafDepthEncoding::encode_tree(tree);
        let mut leaf_hashes = Vec::with_capacity(leaf_nodes.len());
        for node in leaf_nodes {
            leaf_hashes
                .push(first_leaf_hashes[leaf_index.get_position(&tree.names()[node as usize])? as usize]);
        }
        if leaf_hashes.len() != first_leaf_hashes.len() || combine_hashes(&leaf_hashes) != root_hash {
            return None;
        }
        let mut hashes = Vec::with_capacity(leaf_hashes.len());
        let push_hash =
            |_, hash: u128| hashes.push(if is_rooted { hash } else { hash.min(hash ^ root_hash) });
        encoding.fold_clades(
            is_rooted,
            |position| leaf_hashes[position],
            |left, right| left ^ right,
            push_hash,
        );
        Some(hashes)
    };
    let hashes: Vec<Option<Vec<u128>>> = trees.par_iter().map(hash_tree_clades).collect();
    monitor.check_cancelled()?;
    let build_error = |tree: usize| {
        build_leaf_mismatch_error([&trees[0], &trees[tree]], ["trees[0]", &format!("trees[{tree}]")])
    };
    hashes.into_iter().enumerate().map(|(tree, hashes)| hashes.ok_or_else(|| build_error(tree))).collect()
}

/// The trees that contain each clade. A clade that occurs in only one tree is omitted.
struct InvertedCladeIndex {
    /// For each group of [`CLADES_PER_WORD`] frequent clades, one word per tree.
    bitmaps: Vec<Vec<u32>>,
    /// The concatenated lists of the trees that contain each rare clade.
    postings: Vec<u32>,
    /// The ranges of `postings` that belong to the rare clades of each tree, concatenated.
    posting_ranges: Vec<Range<usize>>,
    /// The start of each tree in `posting_ranges`, and then its length.
    range_offsets: Vec<usize>,
}

impl InvertedCladeIndex {
    fn from_clades(
        DistinctClades { clade_indices, clade_counts, occurrence_counts }: DistinctClades,
    ) -> Self {
        let tree_count = clade_counts.len();
        let is_frequent =
            |occurrence_count: u32| occurrence_count as usize * MAX_BITMAP_SPARSITY > tree_count;
        let mut bit_count = 0;
        let mut posting_count = 0;
        let reserve_offset = |&occurrence_count: &u32| {
            let (next_offset, size) = if is_frequent(occurrence_count) {
                (&mut bit_count, 1)
            } else {
                (&mut posting_count, occurrence_count as usize)
            };
            let offset = *next_offset;
            *next_offset += if occurrence_count > 1 { size } else { 0 };
            offset
        };
        // The bit index of a frequent clade, or the start of a rare clade's posting list.
        let offsets: Vec<usize> = occurrence_counts.iter().map(reserve_offset).collect();
        let mut index = Self {
            bitmaps: vec![vec![0; tree_count]; bit_count.div_ceil(CLADES_PER_WORD)],
            postings: vec![0; posting_count],
            posting_ranges: Vec::with_capacity(posting_count),
            range_offsets: vec![0],
        };
        let mut posting_lengths = vec![0u32; occurrence_counts.len()];
        let mut clades = clade_indices.into_iter().map(|clade| clade as usize);
        for (tree, &clade_count) in clade_counts.iter().enumerate() {
            for clade in clades.by_ref().take(clade_count).filter(|&clade| occurrence_counts[clade] > 1) {
                let offset = offsets[clade];
                if is_frequent(occurrence_counts[clade]) {
                    index.bitmaps[offset / CLADES_PER_WORD][tree] |= 1 << (offset % CLADES_PER_WORD);
                } else {
                    index.posting_ranges.push(offset..offset + occurrence_counts[clade] as usize);
                    index.postings[offset + posting_lengths[clade] as usize] = tree as u32;
                    posting_lengths[clade] += 1;
                }
            }
            index.range_offsets.push(index.posting_ranges.len());
        }
        index
    }

    /// Subtracts 2 from `distances[other]` for each clade that `tree` shares with `other`.
    fn subtract_shared_clades(&self, tree: usize, distances: &mut [i32]) {
        for words in self.bitmaps.iter().filter(|words| words[tree] != 0) {
            subtract_shared_bits(words[tree], words, distances);
        }
        for range in &self.posting_ranges[self.range_offsets[tree]..self.range_offsets[tree + 1]] {
            for &other in &self.postings[range.clone()] {
                distances[other as usize] -= 2;
            }
        }
    }
}

/// A numbering of the distinct clades of all trees, within one shard.
struct DistinctClades {
    /// The index of each clade of each tree, concatenated.
    clade_indices: Vec<u32>,
    /// The number of entries of each tree in `clade_indices`.
    clade_counts: Vec<usize>,
    /// The number of trees that contain each distinct clade.
    occurrence_counts: Vec<u32>,
}

impl DistinctClades {
    fn from_shard(clade_hashes: &[Vec<u128>], shard: usize, shard_count: usize) -> Self {
        // The table uses the low 64 bits, so these are independent of it.
        let is_in_shard =
            |hash: u128| (usize::from((hash >> u64::BITS) as u8) * shard_count) >> u8::BITS == shard;
        let expected_count = clade_hashes.iter().map(Vec::len).sum::<usize>() / shard_count;
        let capacity = expected_count.min(MAX_INITIAL_CAPACITY);
        let mut table: HashTable<u32> = HashTable::with_capacity(capacity);
        let mut distinct_hashes: Vec<u128> = Vec::with_capacity(capacity);
        let mut occurrence_counts = Vec::with_capacity(capacity);
        let mut clade_indices = Vec::with_capacity(expected_count);
        let mut clade_counts = Vec::with_capacity(clade_hashes.len());
        let mut shard_hashes = Vec::new();
        for hashes in clade_hashes {
            // Write every hash and advance only within the shard, because a branch would be unpredictable.
            shard_hashes.resize(hashes.len(), 0);
            let mut clade_count = 0;
            for &hash in hashes {
                shard_hashes[clade_count] = hash;
                clade_count += usize::from(is_in_shard(hash));
            }
            clade_counts.push(clade_count);
            for &hash in &shard_hashes[..clade_count] {
                let get_hash = |&clade: &u32| distinct_hashes[clade as usize];
                let entry =
                    table.entry(hash as u64, |clade| get_hash(clade) == hash, |clade| get_hash(clade) as u64);
                let clade = *entry.or_insert(occurrence_counts.len() as u32).get();
                if clade as usize == occurrence_counts.len() {
                    distinct_hashes.push(hash);
                    occurrence_counts.push(0);
                }
                occurrence_counts[clade as usize] += 1;
                clade_indices.push(clade);
            }
        }
        Self { clade_indices, clade_counts, occurrence_counts }
    }
}

multiversioned!(
    fn subtract_shared_bits(tree_word: u32, words: &[u32], distances: &mut [i32]) {
        for (distance, word) in distances.iter_mut().zip(words) {
            *distance -= 2 * (tree_word & word).count_ones() as i32;
        }
    }
);
