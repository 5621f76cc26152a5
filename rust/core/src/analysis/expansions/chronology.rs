//! The order in which the nodes of a tree split.

use crate::analysis::Draw;

/// Nodes closer in time than this are simultaneous, and do not count as earlier lineages of each other.
pub const TIME_TOLERANCE: f64 = 1e-9;

/// The time of each node, and the nodes with several cells in order of time.
pub struct Chronology {
    pub times: Vec<f64>,
    nodes: Vec<u32>,
}

impl Chronology {
    pub fn new(draw: &Draw, sizes: &[u32]) -> Self {
        let times = draw.compute_times();
        let mut nodes: Vec<u32> = (0..sizes.len() as u32).filter(|&node| sizes[node as usize] > 1).collect();
        nodes.sort_unstable_by_key(|&node| times[node as usize].to_bits());
        Self { times, nodes }
    }

    /// Iterates over the groups of simultaneous nodes, from the earliest.
    pub fn groups(&self) -> impl Iterator<Item = &[u32]> {
        self.nodes.chunk_by(|&a, &b| self.times[b as usize] - self.times[a as usize] < TIME_TOLERANCE)
    }
}
