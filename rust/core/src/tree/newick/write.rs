//! An iterative Newick writer.

use super::scanner::{DelimiterTable, build_delimiter_table};
use super::syntax::{BYTE_ORDER_MARK, Dialect, is_decimal_fraction, is_node_numbering, parse_support};
use crate::tree::NONE;
use crate::tree::preorder_tree::Tree;

/// The punctuation of Newick, and that of NEXUS, which DendroPy applies to Newick as well.
const IS_RESERVED: DelimiterTable = build_delimiter_table(b"()[]',:;=\"{}\\");

/// Appends `tree` and its semicolon to `output`.
///
/// `root_label` replaces the root's name. A tree that is a single leaf gets a unary root for a nonempty label.
pub fn write_tree(tree: &Tree, root_label: Option<&str>, output: &mut String) {
    let names = tree.names();
    let parents = tree.parents();
    let branch_lengths = tree.branch_lengths();
    if tree.node_count() == 1
        && let Some(label) = root_label.filter(|label| !label.is_empty())
    {
        output.push('(');
        write_name(&names[0], output);
        write_branch_length(branch_lengths[0], output);
        output.push(')');
        write_name(label, output);
        output.push(';');
        return;
    }
    let root_name = root_label.unwrap_or(&names[0]);
    // A decimal point keeps such supports from being read as node numbers.
    let needs_decimal_point = is_node_numbering(tree, root_name);
    let mut has_lengths = None;
    for node in 0..tree.node_count() {
        if !tree.is_leaf(node) {
            output.push('(');
            continue;
        }
        // After a length, such a name would be read as the digits that follow a decimal comma.
        if branch_lengths[node].is_nan()
            && *has_lengths.get_or_insert_with(|| branch_lengths.iter().any(|length| !length.is_nan()))
            && is_decimal_fraction(&names[node])
        {
            write_quoted_name(&names[node], output);
        } else {
            write_name(&names[node], output);
        }
        write_branch_length(branch_lengths[node], output);
        let next_parent = parents.get(node + 1).copied().unwrap_or(NONE);
        let mut open_node = parents[node];
        while open_node != next_parent {
            let ancestor = open_node as usize;
            output.push(')');
            match &names[ancestor] {
                _ if ancestor == 0 => write_name(root_name, output),
                "" if !tree.supports()[ancestor].is_nan() => {
                    write_number(tree.supports()[ancestor], output);
                    output.push_str(if needs_decimal_point { ".0" } else { "" });
                }
                name if parse_support(name, Dialect::Common).is_some() => write_quoted_name(name, output),
                name => write_name(name, output),
            }
            write_branch_length(branch_lengths[ancestor], output);
            open_node = parents[ancestor];
        }
        output.push(if open_node == NONE { ';' } else { ',' });
    }
}

fn write_name(name: &str, output: &mut String) {
    let is_reserved = |byte: u8| byte <= b' ' || IS_RESERVED[byte as usize];
    if name.starts_with([BYTE_ORDER_MARK, '#']) || name.bytes().any(is_reserved) {
        write_quoted_name(name, output);
    } else {
        output.push_str(name);
    }
}

fn write_quoted_name(name: &str, output: &mut String) {
    output.push('\'');
    output.push_str(&name.replace('\'', "''"));
    output.push('\'');
}

fn write_branch_length(length: f64, output: &mut String) {
    if !length.is_nan() {
        output.push(':');
        write_number(length, output);
    }
}

fn write_number(number: f64, output: &mut String) {
    // Counts of generations and edits are mostly one digit, for which `ryu` is at its slowest.
    if let Some(digit) = char::from_digit(number as u32, 10)
        && f64::from(number as u32).to_bits() == number.to_bits()
    {
        return output.push(digit);
    }
    let mut buffer = ryu::Buffer::new();
    let text = buffer.format(number);
    output.push_str(text.strip_suffix(".0").unwrap_or(text));
}
