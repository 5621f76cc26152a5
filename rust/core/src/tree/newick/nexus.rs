//! The TAXA and TREES blocks of a NEXUS file (Maddison, Swofford and Maddison 1997). Other blocks are skipped.

use std::borrow::Cow;

use rustc_hash::{FxHashMap, FxHashSet};

use super::read::NewickParser;
use super::scanner::{DelimiterTable, NEXUS_SIGNATURE, Scanner, build_delimiter_table, is_nexus};
use super::syntax::{Dialect, is_integer};
use crate::tree::preorder_tree::Tree;
use crate::{NameList, Result};

const IS_DELIMITER: DelimiterTable = build_delimiter_table(b",;=[ \t\n\x0c\r");

/// A tree and the name that its TREE command gives it.
#[derive(Debug)]
pub struct NamedTree {
    /// The name, which need not be unique.
    pub name: String,
    /// The tree, with taxon names in place of translate keys and taxon numbers.
    pub tree: Tree,
}

/// Parses the trees of all TREES blocks. The last block may lack its END, as in the log of a running sampler.
pub fn parse_nexus(text: &str) -> Result<Vec<NamedTree>> {
    let mut parser = NexusParser {
        newick: NewickParser::new(Scanner::new(text, "NEXUS"), Dialect::Common),
        taxa: Vec::new(),
        taxon_set: FxHashSet::default(),
        translations: FxHashMap::default(),
    };
    if !is_nexus(text) {
        return Err(parser.newick.scanner.build_error("the text must start with #NEXUS"));
    }
    parser.newick.scanner.peek_byte()?;
    parser.newick.scanner.position += NEXUS_SIGNATURE.len();
    parser.read_commands()
}

fn replace_names(tree: &Tree, names: NameList) -> Tree {
    Tree::from_columns(
        tree.parents().to_vec(),
        Some(tree.branch_lengths().to_vec()),
        Some(tree.supports().to_vec()),
        names,
    )
}

struct NexusParser<'a> {
    newick: NewickParser<'a>,
    /// The labels of the latest TAXLABELS command. A tree may refer to them by number, from 1.
    taxa: Vec<Cow<'a, str>>,
    /// The names in `taxa` and in `translations`.
    taxon_set: FxHashSet<Cow<'a, str>>,
    /// The TRANSLATE table of the current block.
    translations: FxHashMap<Cow<'a, str>, Cow<'a, str>>,
}

impl<'a> NexusParser<'a> {
    fn read_commands(&mut self) -> Result<Vec<NamedTree>> {
        let mut trees = Vec::new();
        let mut is_trees_block = false;
        while self.newick.scanner.peek_byte()?.is_some() {
            let command = self.read_word()?.unwrap_or_default().to_ascii_lowercase();
            match command.as_str() {
                "begin" | "end" | "endblock" => {
                    is_trees_block =
                        self.read_word()?.is_some_and(|block| block.eq_ignore_ascii_case("trees"));
                    self.translations.clear();
                }
                "taxlabels" => self.read_taxon_labels()?,
                "translate" if is_trees_block => self.read_translations()?,
                "tree" | "utree" if is_trees_block => {
                    trees.push(self.read_tree_command()?);
                    continue;
                }
                _ => {}
            }
            self.skip_command()?;
        }
        Ok(trees)
    }

    /// Reads a quoted or unquoted word, or returns `None` at punctuation and at the end of the text.
    fn read_word(&mut self) -> Result<Option<Cow<'a, str>>> {
        let scanner = &mut self.newick.scanner;
        Ok(match scanner.peek_byte()? {
            Some(b'\'' | b'"') => Some(scanner.read_quoted_label()?),
            Some(byte) if !IS_DELIMITER[byte as usize] => {
                Some(scanner.read_unquoted_label(&IS_DELIMITER).into())
            }
            _ => None,
        })
    }

    /// Advances past the next byte if it is `expected`, and returns whether it was.
    fn consume_byte(&mut self, expected: u8) -> Result<bool> {
        let is_match = self.newick.scanner.peek_byte()? == Some(expected);
        self.newick.scanner.position += usize::from(is_match);
        Ok(is_match)
    }

    fn skip_command(&mut self) -> Result<()> {
        while !self.consume_byte(b';')? && self.newick.scanner.peek_byte()?.is_some() {
            if self.read_word()?.is_none() {
                self.newick.scanner.position += 1;
            }
        }
        Ok(())
    }

    fn read_taxon_labels(&mut self) -> Result<()> {
        self.taxa.clear();
        while let Some(label) = self.read_word()? {
            self.taxa.push(label);
            self.consume_byte(b',')?;
        }
        self.taxon_set = self.taxa.iter().cloned().collect();
        Ok(())
    }

    fn read_translations(&mut self) -> Result<()> {
        while let Some(key) = self.read_word()? {
            let Some(name) = self.read_word()? else {
                let reason = format!("translate key {key:?} has no name; write pairs such as 1 a, 2 b;");
                return Err(self.newick.scanner.build_error(&reason));
            };
            self.taxon_set.insert(name.clone());
            if self.translations.insert(key.clone(), name).is_some() {
                return Err(self
                    .newick
                    .scanner
                    .build_error(&format!("translate key {key:?} is repeated; remove one")));
            }
            if !self.consume_byte(b',')? {
                break;
            }
        }
        match self.newick.scanner.peek_byte()? {
            Some(b';') => Ok(()),
            _ => Err(self.newick.scanner.build_error(
                "a comma or semicolon must follow a translate pair; quote names that contain spaces",
            )),
        }
    }

    fn read_tree_command(&mut self) -> Result<NamedTree> {
        // An asterisk marks the default tree.
        self.consume_byte(b'*')?;
        let mut words = Vec::new();
        while let Some(word) = self.read_word()? {
            words.push(word);
        }
        if !self.consume_byte(b'=')? {
            return Err(self.newick.scanner.build_error("= must follow the name of the tree"));
        }
        if matches!(self.newick.scanner.peek_byte()?, None | Some(b';')) {
            return Err(self.newick.scanner.build_error("a tree must follow the ="));
        }
        let start = self.newick.scanner.position;
        let tree = self.newick.read_tree()?;
        match self.translate_leaves(&tree) {
            Ok(names) => Ok(NamedTree { name: words.join(" "), tree: replace_names(&tree, names) }),
            Err(leaf) => {
                self.newick.scanner.position = start;
                let reason = format!("leaf {leaf} of this tree is not in the translate table; add it there");
                Err(self.newick.scanner.build_error(&reason))
            }
        }
    }

    /// Returns the name of each node, or else a numeric leaf that the translate table lacks.
    fn translate_leaves<'t>(&self, tree: &'t Tree) -> std::result::Result<NameList, &'t str> {
        let mut names = NameList::with_name_capacity(tree.node_count());
        for (node, label) in tree.names().iter().enumerate() {
            names.push(if tree.is_leaf(node) { self.find_taxon(label).ok_or(label)? } else { label });
        }
        Ok(names)
    }

    /// Resolves a label as a translate key, a taxon name or a taxon number, in that order.
    fn find_taxon<'t>(&'t self, label: &'t str) -> Option<&'t str> {
        if let Some(name) = self.translations.get(label) {
            return Some(name);
        }
        if !is_integer(label) || self.taxon_set.contains(label) {
            return Some(label);
        }
        if !self.translations.is_empty() {
            return None;
        }
        let taxon = label.parse::<usize>().ok().and_then(|number| self.taxa.get(number.checked_sub(1)?));
        Some(taxon.map_or(label, |name| name))
    }
}
