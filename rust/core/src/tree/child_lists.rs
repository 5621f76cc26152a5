//! The inverse of a parent array.

use super::NONE;

/// The children of every node, in compressed sparse row (CSR) layout.
#[derive(Debug, Clone)]
pub struct ChildLists {
    offsets: Vec<u32>,
    children: Vec<u32>,
}

impl ChildLists {
    /// Inverts `parents`, whose nodes may be in any order. Each node's children are in ascending order.
    pub fn from_parents(parents: &[u32]) -> Self {
        let node_count = parents.len();
        let mut offsets = vec![0u32; node_count + 1];
        for &parent in parents.iter().filter(|&&parent| parent != NONE) {
            offsets[parent as usize] += 1;
        }
        for node in 0..node_count {
            offsets[node + 1] += offsets[node];
        }
        let mut children = vec![0; offsets[node_count] as usize];
        for (node, &parent) in parents.iter().enumerate().rev().filter(|(_, parent)| **parent != NONE) {
            offsets[parent as usize] -= 1;
            children[offsets[parent as usize] as usize] = node as u32;
        }
        Self { offsets, children }
    }

    /// The children of `node`.
    #[inline]
    pub fn get(&self, node: usize) -> &[u32] {
        &self.children[self.offsets[node] as usize..self.offsets[node + 1] as usize]
    }

    /// The `node_count + 1` offsets: the children of `node` are at `offsets[node]..offsets[node + 1]`.
    pub fn offsets(&self) -> &[u32] {
        &self.offsets
    }

    /// The concatenated children of all nodes, which [`Self::offsets`] indexes.
    pub fn children(&self) -> &[u32] {
        &self.children
    }

    /// Lists the nodes of the subtree of `root` in preorder.
    pub fn compute_preorder(&self, root: u32) -> Vec<u32> {
        let mut preorder = Vec::with_capacity(self.children.len() + 1);
        let mut stack = vec![root];
        while let Some(node) = stack.pop() {
            preorder.push(node);
            stack.extend(self.get(node as usize).iter().rev());
        }
        preorder
    }
}
