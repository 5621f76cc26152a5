//! A fixed random sample of rooted triplets, on which large trees are compared.

use rand::RngExt;

use super::clades::CladeLayout;
use crate::random::create_generator;
use crate::tree::BinaryTree;

const MAX_TRIPLET_COUNT: usize = 2000;
const TRIPLETS_PER_CELL: usize = 4;

pub(super) struct TripletSample(Vec<[u32; 3]>);

impl TripletSample {
    pub fn new(cells: &[u32]) -> Self {
        let mut generator = create_generator(0, 0);
        Self(
            (0..MAX_TRIPLET_COUNT.min(TRIPLETS_PER_CELL * cells.len()))
                .map(|_| [(); 3].map(|()| cells[generator.random_range(0..cells.len() as u32) as usize]))
                .collect(),
        )
    }

    /// A code for the topology of each triplet in `tree`.
    pub fn resolve(&self, tree: &BinaryTree, layout: &CladeLayout) -> Vec<i8> {
        let get_mrca_size =
            |first, second| layout.get_clade_cells(layout.find_mrca(tree, first, second)).len();
        let resolve_triplet = |&[first, second, third]: &[u32; 3]| {
            get_mrca_size(first, second).cmp(&get_mrca_size(first, third)) as i8
        };
        self.0.iter().map(resolve_triplet).collect()
    }
}
