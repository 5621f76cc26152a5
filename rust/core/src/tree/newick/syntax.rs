//! The rules that the parser and the writer share.

use crate::tree::preorder_tree::Tree;

/// Skipped at the start of the text, so a name that starts with it must be quoted.
pub const BYTE_ORDER_MARK: char = '\u{feff}';

/// The keys of a clade's posterior probability in the comments of BEAST and MrBayes, and NHX's bootstrap.
const SUPPORT_KEYS: [&str; 3] = ["posterior=", "prob=", "B="];

/// Which conventions apply to labels.
#[derive(Clone, Copy, PartialEq, Default)]
pub enum Dialect {
    /// Any tool's text: double quotes, IQ-TREE's supports, supports in comments, numbered internal nodes, and
    /// an error for decimal commas.
    #[default]
    Common,
    /// Text that cellkin stored. Version 0.1.0 did not quote the names that those conventions reinterpret.
    Stored,
}

fn parse_finite_number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

/// Parses the unquoted label of an internal node as a support.
///
/// IQ-TREE joins several with slashes, as in `95.2/100`. The last is the bootstrap, if one was requested.
pub fn parse_support(label: &str, dialect: Dialect) -> Option<f64> {
    parse_finite_number(label).or_else(|| {
        let (others, last) = label.rsplit_once('/').filter(|_| dialect == Dialect::Common)?;
        let is_numeric = others.split('/').all(|part| part.is_empty() || parse_finite_number(part).is_some());
        parse_finite_number(last).filter(|_| is_numeric)
    })
}

/// Finds the support in text with comments such as `[&posterior=0.9,height=2]` or `[&&NHX:B=95]`.
pub fn find_comment_support(text: &str) -> Option<f64> {
    let fields = text
        .split('[')
        .filter(|comment| comment.starts_with('&'))
        .flat_map(|comment| comment.split(['&', ',', ':', ']']));
    fields
        .filter_map(|field| SUPPORT_KEYS.iter().find_map(|key| field.trim_ascii().strip_prefix(key)))
        .find_map(parse_finite_number)
}

/// Returns whether `text` could be the digits after a decimal comma, with an optional exponent.
pub fn is_decimal_fraction(text: &str) -> bool {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    is_integer(digits) && is_integer(exponent.trim_start_matches(['+', '-']))
}

pub fn is_integer(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Returns whether the supports of `tree`, written as integers, would be node numbers.
///
/// They are if every internal node has one, and they number the nodes consecutively: all nodes, or the
/// internal nodes from 0, from 1 or after the leaves. The root's number is `root_label`, and may be absent.
pub fn is_node_numbering(tree: &Tree, root_label: &str) -> bool {
    let parse_number = |text: &str| text.parse::<u32>().ok().filter(|_| is_integer(text));
    let convert_support = |node: usize| {
        let support = tree.supports()[node];
        Some(support as u32).filter(|&number| f64::from(number) == support && tree.names()[node].is_empty())
    };
    let internal_nodes = (1..tree.node_count()).filter(|&node| !tree.is_leaf(node));
    let Some(mut numbers) = internal_nodes.map(convert_support).collect::<Option<Vec<_>>>() else {
        return false;
    };
    // Supports of 0 and 1 are probabilities.
    if numbers.iter().all(|&number| number <= 1) {
        return false;
    }
    let root_number = parse_number(root_label);
    numbers.extend(root_number);
    let leaf_count = tree.leaves().count() as u32;
    let is_valid_start = |start: u32| start <= 1 || start == leaf_count || start == leaf_count + 1;
    if root_number.is_some() && find_consecutive_start(&mut numbers).is_some_and(is_valid_start) {
        return true;
    }
    tree.leaf_names().map(parse_number).collect::<Option<Vec<_>>>().is_some_and(|leaf_numbers| {
        numbers.extend(leaf_numbers);
        find_consecutive_start(&mut numbers).is_some()
    })
}

/// Sorts `numbers`, and returns the first if they are consecutive.
fn find_consecutive_start(numbers: &mut [u32]) -> Option<u32> {
    numbers.sort_unstable();
    numbers.first().copied().filter(|_| numbers.array_windows().all(|&[first, second]| second - first == 1))
}
