//! Reads and writes the Newick format, and reads the trees of NEXUS files.
//!
//! Names are preserved verbatim (an underscore does not become a space), and floats round-trip exactly. An
//! unquoted numeric label on an internal node other than the root is its support. `Dialect` lists the
//! conventions of other tools that are also understood.

mod nexus;
mod read;
mod scanner;
mod syntax;
mod write;

pub use nexus::{NamedTree, parse_nexus};
pub use read::{parse_stored_trees, parse_tree, parse_trees};
pub use scanner::is_nexus;
pub use write::write_tree;
