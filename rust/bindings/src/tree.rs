//! `_core.Tree` and `_core.Forest`. Node indices are `int32` in Python, where -1 is the parent of a root.

use std::sync::Arc;

use cellkin_core::Error;
use cellkin_core::tree::{self, ChildLists, NONE, Tree, newick};
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;

use crate::error::IntoPyResult;

type Array<'py, T> = Bound<'py, PyArray1<T>>;

fn to_node_array<'py>(py: Python<'py>, nodes: &[u32]) -> Array<'py, i32> {
    PyArray1::from_iter(py, nodes.iter().map(|node| node.cast_signed()))
}

/// Returns the minimum number of synchronous generations that produces each of `cell_counts`.
#[pyfunction]
pub fn compute_min_generations<'py>(cell_counts: PyReadonlyArray1<'py, i64>) -> PyResult<Array<'py, u32>> {
    let compute_minimum = |&cell_count: &i64| Ok(tree::compute_min_generations(cell_count.try_into()?));
    let generation_counts = cell_counts.as_array().iter().map(compute_minimum).collect::<PyResult<_>>()?;
    Ok(PyArray1::from_vec(cell_counts.py(), generation_counts))
}

/// An immutable tree whose nodes are numbered in preorder.
#[pyclass(frozen, name = "Tree", module = "cellkin._core")]
pub struct PyTree(pub Arc<Tree>);

impl From<Tree> for PyTree {
    fn from(tree: Tree) -> Self {
        Self(Arc::new(tree))
    }
}

#[pymethods]
impl PyTree {
    #[new]
    fn new(
        parent: PyReadonlyArray1<i32>,
        length: PyReadonlyArray1<f64>,
        support: PyReadonlyArray1<f64>,
        names: Vec<PyBackedStr>,
    ) -> PyResult<Self> {
        let parents: Vec<u32> = parent.as_array().iter().map(|parent| parent.cast_unsigned()).collect();
        if names.len() != parents.len() {
            let message = format!(
                "parent has {} entries, but names has {}; give one name per node",
                parents.len(),
                names.len()
            );
            return Err(Error::InvalidInput(message)).into_py_result();
        }
        let (tree, _) =
            Tree::from_parents(&parents, length.as_slice()?, support.as_slice()?, |node| &names[node])
                .into_py_result()?;
        Ok(tree.into())
    }

    #[staticmethod]
    fn from_newick(py: Python<'_>, text: &str) -> PyResult<Self> {
        py.detach(|| newick::parse_tree(text)).map(Self::from).into_py_result()
    }

    fn to_newick(&self, root_label: Option<&str>) -> String {
        let mut text = String::new();
        newick::write_tree(&self.0, root_label, &mut text);
        text
    }

    fn parent<'py>(&self, py: Python<'py>) -> Array<'py, i32> {
        to_node_array(py, self.0.parents())
    }

    fn length<'py>(&self, py: Python<'py>) -> Array<'py, f64> {
        PyArray1::from_slice(py, self.0.branch_lengths())
    }

    fn support<'py>(&self, py: Python<'py>) -> Array<'py, f64> {
        PyArray1::from_slice(py, self.0.supports())
    }

    fn depths<'py>(&self, py: Python<'py>) -> Array<'py, u32> {
        PyArray1::from_vec(py, self.0.compute_depths())
    }

    fn root_distances<'py>(&self, py: Python<'py>) -> Array<'py, f64> {
        PyArray1::from_vec(py, self.0.compute_root_distances())
    }

    fn sizes<'py>(&self, py: Python<'py>) -> Array<'py, u32> {
        PyArray1::from_vec(py, self.0.compute_clade_sizes())
    }

    fn names(&self) -> Vec<&str> {
        self.0.names().iter().collect()
    }

    fn leaves(&self) -> Vec<&str> {
        self.0.leaf_names().collect()
    }

    fn subset(&self, leaves: Vec<PyBackedStr>) -> PyResult<Self> {
        self.0.select_leaves(leaves.iter().map(|name| &**name)).map(Self::from).into_py_result()
    }

    /// Returns `(offsets, nodes)`: the children of node `i` are `nodes[offsets[i]:offsets[i + 1]]`, ascending.
    fn children_arrays<'py>(&self, py: Python<'py>) -> (Array<'py, i32>, Array<'py, i32>) {
        let child_lists = ChildLists::from_parents(self.0.parents());
        (to_node_array(py, child_lists.offsets()), to_node_array(py, child_lists.children()))
    }

    /// Returns the nodes in postorder, with the children of each node visited from left to right.
    fn postorder<'py>(&self, py: Python<'py>) -> Array<'py, i32> {
        to_node_array(py, &self.0.compute_postorder())
    }

    /// Returns the most recent common ancestor of each pair of nodes `first[i]` and `second[i]`.
    fn find_mrcas<'py>(
        &self,
        py: Python<'py>,
        first: PyReadonlyArray1<i32>,
        second: PyReadonlyArray1<i32>,
    ) -> PyResult<Array<'py, i32>> {
        let first = first.as_array();
        let second = second.as_array();
        let node_count = self.0.node_count();
        let validate_node = |parameter: &str, node: i32| match usize::try_from(node) {
            Ok(node) if node < node_count => Ok(node),
            _ => Err(Error::InvalidInput(format!(
                "{parameter} contains node {node}; give node indices in [0, {node_count})"
            ))),
        };
        let find_mrca = |(&first, &second): (&i32, &i32)| {
            Ok(self
                .0
                .find_mrca(validate_node("first", first)?, validate_node("second", second)?)
                .cast_signed())
        };
        let mrcas = if first.len() == second.len() {
            py.detach(|| first.iter().zip(&second).map(find_mrca).collect())
        } else {
            Err(Error::InvalidInput(format!(
                "first has {} nodes, but second has {}; give arrays of equal length",
                first.len(),
                second.len()
            )))
        };
        Ok(PyArray1::from_vec(py, mrcas.into_py_result()?))
    }
}

/// The nodes of all trees of a forest, concatenated. It becomes a dictionary in Python.
#[derive(IntoPyObject)]
struct NodeArrays<'py, 'a> {
    /// The index in these arrays of each node's parent; -1 for a root.
    parents: Array<'py, i64>,
    branch_lengths: Array<'py, f64>,
    supports: Array<'py, f64>,
    /// One name per leaf, in node order.
    leaf_names: Vec<&'a str>,
}

/// A sequence of trees in one Python object, so that a batch crosses the language boundary in one call.
#[pyclass(frozen, name = "Forest", module = "cellkin._core")]
pub struct PyForest(pub Vec<Arc<Tree>>);

#[pymethods]
impl PyForest {
    #[new]
    fn new(trees: Vec<PyRef<PyTree>>) -> Self {
        Self(trees.iter().map(|tree| tree.0.clone()).collect())
    }

    /// Parses text that cellkin wrote.
    #[staticmethod]
    fn from_newick(py: Python<'_>, text: &str) -> PyResult<Self> {
        let trees = py.detach(|| newick::parse_stored_trees(text)).into_py_result()?;
        Ok(Self(trees.into_iter().map(Arc::new).collect()))
    }

    /// Parses any tool's Newick or NEXUS. Also returns the names that NEXUS gives the trees.
    #[staticmethod]
    fn from_file_text(py: Python<'_>, text: &str) -> PyResult<(Self, Option<Vec<String>>)> {
        if newick::is_nexus(text) {
            let named_trees = py.detach(|| newick::parse_nexus(text)).into_py_result()?;
            let (trees, names) =
                named_trees.into_iter().map(|named| (Arc::new(named.tree), named.name)).unzip();
            return Ok((Self(trees), Some(names)));
        }
        let trees = py.detach(|| newick::parse_trees(text)).into_py_result()?;
        Ok((Self(trees.into_iter().map(Arc::new).collect()), None))
    }

    #[staticmethod]
    fn concat(forests: Vec<PyRef<Self>>) -> Self {
        Self(forests.iter().flat_map(|forest| forest.0.iter().cloned()).collect())
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn get(&self, index: usize) -> PyTree {
        PyTree(self.0[index].clone())
    }

    fn take(&self, indices: Vec<usize>) -> Self {
        Self(indices.into_iter().map(|index| self.0[index].clone()).collect())
    }

    /// Returns the name of each root. It is empty for a single-leaf tree, whose root name is a cell name.
    fn root_labels(&self) -> Vec<&str> {
        self.0.iter().map(|tree| if tree.is_leaf(0) { "" } else { &tree.names()[0] }).collect()
    }

    /// Returns whether an internal node other than a root has a name.
    fn has_internal_names(&self) -> bool {
        self.0.iter().any(|tree| {
            (1..tree.node_count()).any(|node| !tree.is_leaf(node) && !tree.names()[node].is_empty())
        })
    }

    /// Returns the number of leaves of each tree.
    fn leaf_counts<'py>(&self, py: Python<'py>) -> Array<'py, i64> {
        PyArray1::from_iter(py, self.0.iter().map(|tree| tree.leaves().count() as i64))
    }

    /// Concatenates the nodes of all trees, each in preorder.
    fn to_node_arrays<'py>(&self, py: Python<'py>) -> NodeArrays<'py, '_> {
        let mut parents = Vec::with_capacity(self.0.iter().map(|tree| tree.node_count()).sum());
        for tree in &self.0 {
            let root_index = parents.len() as i64;
            let offset_parent =
                |&parent: &u32| if parent == NONE { -1 } else { root_index + i64::from(parent) };
            parents.extend(tree.parents().iter().map(offset_parent));
        }
        NodeArrays {
            parents: PyArray1::from_vec(py, parents),
            branch_lengths: PyArray1::from_iter(
                py,
                self.0.iter().flat_map(|tree| tree.branch_lengths()).copied(),
            ),
            supports: PyArray1::from_iter(py, self.0.iter().flat_map(|tree| tree.supports()).copied()),
            leaf_names: self.0.iter().flat_map(|tree| tree.leaf_names()).collect(),
        }
    }

    /// Formats one tree per line, with `labels` as the root names.
    fn to_newick(&self, py: Python<'_>, labels: Vec<PyBackedStr>) -> String {
        py.detach(|| {
            let mut text = String::new();
            for (tree, label) in self.0.iter().zip(&labels) {
                newick::write_tree(tree, Some(label), &mut text);
                text.push('\n');
            }
            text
        })
    }
}
