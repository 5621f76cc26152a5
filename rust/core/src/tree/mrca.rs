//! Most recent common ancestors (MRCAs) in constant time, by range minimum queries.
//!
//! If nodes are numbered in preorder and `a < b`, every node in `a + 1..=b` is a proper descendant of their
//! MRCA, and at least one is its child. The MRCA is therefore the minimum of `parents[a + 1..=b]`.

/// A query scans at most two blocks of this many nodes, and the table has one column per block.
const BLOCK_SIZE: usize = 32;

/// A sparse table over the block minima of a preorder parent array.
#[derive(Debug, Clone)]
pub(super) struct MrcaIndex {
    /// `minima[level][block]` is the minimum parent in the `2^level` blocks that start at `block`.
    minima: Vec<Vec<u32>>,
}

impl MrcaIndex {
    pub fn from_parents(parents: &[u32]) -> Self {
        let mut minima: Vec<Vec<u32>> = vec![parents.chunks(BLOCK_SIZE).map(find_minimum).collect()];
        for level in 0..minima[0].len().ilog2() as usize {
            let halves = minima[level].iter().zip(&minima[level][1 << level..]);
            minima.push(halves.map(|(&left, &right)| left.min(right)).collect());
        }
        Self { minima }
    }

    /// Finds the MRCA of two nodes, given the `parents` from which the index was built.
    pub fn find_mrca(&self, parents: &[u32], first: usize, second: usize) -> u32 {
        if first == second {
            return first as u32;
        }
        let start = first.min(second) + 1;
        let end = first.max(second) + 1;
        let blocks = start.div_ceil(BLOCK_SIZE)..end / BLOCK_SIZE;
        if blocks.is_empty() {
            return find_minimum(&parents[start..end]);
        }
        let level = blocks.len().ilog2() as usize;
        find_minimum(&[
            find_minimum(&parents[start..blocks.start * BLOCK_SIZE]),
            self.minima[level][blocks.start],
            self.minima[level][blocks.end - (1 << level)],
            find_minimum(&parents[blocks.end * BLOCK_SIZE..end]),
        ])
    }
}

fn find_minimum(nodes: &[u32]) -> u32 {
    nodes.iter().copied().fold(u32::MAX, u32::min)
}
