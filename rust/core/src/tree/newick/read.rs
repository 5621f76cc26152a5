//! An iterative Newick parser.

use std::borrow::Cow;
use std::mem::{replace, take};

use super::scanner::{DelimiterTable, Scanner, build_delimiter_table, is_nexus};
use super::syntax::{
    Dialect, find_comment_support, is_decimal_fraction, is_integer, is_node_numbering, parse_support,
};
use crate::tree::NONE;
use crate::tree::preorder_tree::Tree;
use crate::{NameList, Result};

const IS_DELIMITER: DelimiterTable = build_delimiter_table(b"(),:;[\n\r");

/// Parses exactly one tree, whose final semicolon is optional.
pub fn parse_tree(text: &str) -> Result<Tree> {
    let mut parser = NewickParser::new(Scanner::new(text, "Newick"), Dialect::Common);
    if parser.scanner.peek_byte()?.is_none() {
        return Err(parser.scanner.build_error("there is no tree in the text"));
    }
    if is_nexus(text) {
        return Err(parser.scanner.build_error("the text is NEXUS; use read_trees on its file"));
    }
    let tree = parser.read_tree()?;
    match parser.scanner.peek_byte()? {
        None => Ok(tree),
        Some(_) => Err(parser
            .scanner
            .build_error("text follows the tree's semicolon; use read_trees for several trees")),
    }
}

/// Parses any number of trees, separated by semicolons.
pub fn parse_trees(text: &str) -> Result<Vec<Tree>> {
    NewickParser::new(Scanner::new(text, "Newick"), Dialect::Common).read_trees()
}

/// Parses trees that any version of cellkin wrote, without the conventions of other tools.
pub fn parse_stored_trees(text: &str) -> Result<Vec<Tree>> {
    NewickParser::new(Scanner::new(text, "Newick"), Dialect::Stored).read_trees()
}

/// One optional number per node. It is allocated when the first number is set.
#[derive(Default)]
struct LazyColumn(Vec<f64>);

impl LazyColumn {
    /// Stores `value` unless it is NaN. `capacity` is the length to allocate, which must exceed `node`.
    #[inline(always)]
    fn set_value(&mut self, node: usize, value: f64, capacity: usize) {
        if !value.is_nan() {
            if node >= self.0.len() {
                self.0.resize(capacity, f64::NAN);
            }
            self.0[node] = value;
        }
    }

    /// Empties the column, and returns its values if any was set.
    fn take_values(&mut self, node_count: usize) -> Option<Vec<f64>> {
        if self.0.is_empty() {
            return None;
        }
        self.0.resize(node_count, f64::NAN);
        Some(take(&mut self.0))
    }
}

/// A cursor in the text, and the columns of the tree that is being read.
#[derive(Default)]
pub struct NewickParser<'a> {
    pub scanner: Scanner<'a>,
    dialect: Dialect,
    /// Whether a support of this tree was not written as an integer label, and so cannot be a node number.
    has_fractional_support: bool,
    parents: Vec<u32>,
    branch_lengths: LazyColumn,
    supports: LazyColumn,
    /// The name of each node, with an empty placeholder for each internal node.
    names: NameList,
    /// Internal nodes and their names, which follow their descendants in the text but precede them in `names`.
    internal_names: Vec<(u32, Cow<'a, str>)>,
}

impl<'a> NewickParser<'a> {
    pub fn new(scanner: Scanner<'a>, dialect: Dialect) -> Self {
        Self { scanner, dialect, ..Self::default() }
    }

    fn read_trees(mut self) -> Result<Vec<Tree>> {
        let mut trees = Vec::new();
        while self.scanner.peek_byte()?.is_some() {
            trees.push(self.read_tree()?);
        }
        Ok(trees)
    }

    #[inline(always)]
    fn is_quote(&self, byte: u8) -> bool {
        byte == b'\'' || (byte == b'"' && self.dialect == Dialect::Common)
    }

    /// Reads the branch length of `node`, if one follows its label.
    #[inline(always)]
    fn read_branch_length(&mut self, node: usize) -> Result<()> {
        if self.scanner.peek_byte()? != Some(b':') {
            return Ok(());
        }
        self.scanner.position += 1;
        self.scanner.peek_byte()?;
        let remaining = &self.scanner.text.as_bytes()[self.scanner.position..];
        if let Ok((length, end)) = fast_float2::parse_partial::<f64, _>(remaining)
            && length.is_finite()
            && remaining.get(end).is_none_or(|&next| next <= b' ' || IS_DELIMITER[next as usize])
        {
            if remaining.get(end) == Some(&b',') && remaining.get(end + 1).is_some_and(u8::is_ascii_digit) {
                self.check_decimal_comma(end)?;
            }
            self.scanner.position += end;
            self.branch_lengths.set_value(node, length, self.parents.capacity());
            return Ok(());
        }
        Err(self
            .scanner
            .build_error("a finite number must follow the colon; quote names that contain a colon"))
    }

    /// Fails if the integer of `length_end` bytes at the cursor is followed by digits that have no length.
    fn check_decimal_comma(&self, length_end: usize) -> Result<()> {
        let length = &self.scanner.remaining()[..length_end];
        if self.dialect == Dialect::Stored || !is_integer(length.trim_start_matches('-')) {
            return Ok(());
        }
        let mut scanner = self.scanner.clone();
        scanner.position += length_end + 1;
        let fraction = scanner.read_unquoted_label(&IS_DELIMITER);
        if is_decimal_fraction(fraction) && scanner.peek_byte()? != Some(b':') {
            return Err(self.scanner.build_error(&format!(
                "the length {length},{fraction} has a decimal comma; use a decimal point, or quote '{fraction}' if it is a leaf"
            )));
        }
        Ok(())
    }

    #[inline(always)]
    fn read_leaf(&mut self, parent: u32) -> Result<()> {
        if self.scanner.peek_byte()?.is_some_and(|byte| self.is_quote(byte)) {
            let name = self.scanner.read_quoted_label()?;
            self.names.push(&name);
        } else {
            let name = self.scanner.read_unquoted_label(&IS_DELIMITER);
            self.names.push(name);
        }
        self.parents.push(parent);
        self.read_branch_length(self.parents.len() - 1)
    }

    /// Reads the label and the branch length that follow the closing parenthesis of `node`.
    #[inline(always)]
    fn read_internal_node(&mut self, node: u32) -> Result<()> {
        let start = self.scanner.position;
        match self.scanner.peek_byte()? {
            Some(byte) if self.is_quote(byte) => {
                let name = self.scanner.read_quoted_label()?;
                self.internal_names.push((node, name));
            }
            Some(byte) if !IS_DELIMITER[byte as usize] => {
                let label = self.scanner.read_unquoted_label(&IS_DELIMITER);
                match parse_support(label, self.dialect).filter(|_| node != 0) {
                    Some(support) => {
                        self.has_fractional_support = self.has_fractional_support || !is_integer(label);
                        self.supports.set_value(node as usize, support, self.parents.capacity());
                    }
                    None => self.internal_names.push((node, label.into())),
                }
            }
            _ => return self.read_unlabeled_node(node, start),
        }
        self.read_branch_length(node as usize)
    }

    /// Reads the branch length of `node`, and any support in the comments from the offset `start` on.
    #[inline(always)]
    fn read_unlabeled_node(&mut self, node: u32, start: usize) -> Result<()> {
        let has_leading_comment = self.scanner.position > start;
        self.read_branch_length(node as usize)?;
        let length_end = self.scanner.position;
        self.scanner.peek_byte()?;
        if (has_leading_comment || self.scanner.position > length_end)
            && node != 0
            && let Some(support) = find_comment_support(&self.scanner.text[start..self.scanner.position])
        {
            self.has_fractional_support = true;
            self.supports.set_value(node as usize, support, self.parents.capacity());
        }
        Ok(())
    }

    /// Counts the nodes of the next tree. The count is exact unless a quote or a comment contains punctuation.
    fn estimate_node_count(&self) -> usize {
        // Sums in `u8` vectorize much better than `count`, and a chunk of this size cannot overflow one.
        const CHUNK_SIZE: usize = 192;
        let remaining = self.scanner.remaining();
        let tree_text = &remaining.as_bytes()[..remaining.find(';').unwrap_or(remaining.len())];
        let count_nodes =
            |chunk: &[u8]| chunk.iter().map(|&byte| u8::from(byte == b'(' || byte == b',')).sum::<u8>();
        1 + tree_text.chunks(CHUNK_SIZE).map(|chunk| usize::from(count_nodes(chunk))).sum::<usize>()
    }

    pub fn read_tree(&mut self) -> Result<Tree> {
        let node_count = self.estimate_node_count();
        self.parents = Vec::with_capacity(node_count);
        self.names = NameList::with_name_capacity(node_count);
        // The innermost node whose closing parenthesis has not been read.
        let mut open_node = NONE;
        loop {
            while self.scanner.peek_byte()? == Some(b'(') {
                self.scanner.position += 1;
                self.parents.push(replace(&mut open_node, self.names.len() as u32));
                self.names.push("");
            }
            self.read_leaf(open_node)?;
            while self.scanner.peek_byte()? == Some(b')') && open_node != NONE {
                self.scanner.position += 1;
                self.read_internal_node(open_node)?;
                open_node = self.parents[open_node as usize];
            }
            match (self.scanner.peek_byte()?, open_node) {
                (Some(b','), NONE) => {
                    return Err(self.scanner.build_error("this comma is outside all parentheses"));
                }
                (Some(b','), _) => self.scanner.position += 1,
                (terminator @ (None | Some(b';')), NONE) => {
                    self.scanner.position += usize::from(terminator.is_some());
                    return Ok(self.take_tree());
                }
                (Some(b')'), _) => return Err(self.scanner.build_error("this ) has no ( to close")),
                (None | Some(b';'), _) => {
                    return Err(self.scanner.build_error("the tree ends with a ( still open"));
                }
                (_, NONE) => {
                    return Err(self
                        .scanner
                        .build_error("a semicolon must end the tree before this character"));
                }
                _ => return Err(self.scanner.build_error("a comma or ) must come before this character")),
            }
        }
    }

    fn take_tree(&mut self) -> Tree {
        let mut names = take(&mut self.names);
        if !self.internal_names.is_empty() {
            let mut merged_names: Vec<&str> = names.iter().collect();
            for (node, name) in &self.internal_names {
                merged_names[*node as usize] = name;
            }
            names = merged_names.into_iter().collect();
            self.internal_names.clear();
        }
        let branch_lengths = self.branch_lengths.take_values(names.len());
        let supports = self.supports.take_values(names.len());
        let may_be_numbered =
            !take(&mut self.has_fractional_support) && supports.is_some() && self.dialect == Dialect::Common;
        let tree = Tree::from_columns(take(&mut self.parents), branch_lengths, supports, names);
        if may_be_numbered && is_node_numbering(&tree, &tree.names()[0]) {
            convert_supports_to_names(&tree)
        } else {
            tree
        }
    }
}

fn convert_supports_to_names(tree: &Tree) -> Tree {
    let mut names = NameList::with_name_capacity(tree.node_count());
    for (name, support) in tree.names().iter().zip(tree.supports()) {
        if support.is_nan() { names.push(name) } else { names.push(&support.to_string()) }
    }
    Tree::from_preorder(tree.parents().to_vec(), tree.branch_lengths().to_vec(), names)
}
