//! Compact storage for the names of cells, colonies and nodes.

use std::ops::Index;

use crate::error::{Error, Result};

/// The number of bytes to reserve per name when the total is unknown.
const EXPECTED_NAME_LENGTH: usize = 4;

/// A list of strings in one buffer, which needs two allocations for any number of names.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NameList {
    text: String,
    /// The byte offset in `text` at which each name ends.
    end_offsets: Vec<usize>,
}

impl NameList {
    /// Creates an empty list with capacity for `name_count` names of `byte_count` bytes in total.
    pub fn with_capacity(name_count: usize, byte_count: usize) -> Self {
        Self { text: String::with_capacity(byte_count), end_offsets: Vec::with_capacity(name_count) }
    }

    /// Creates an empty list with capacity for `name_count` short names.
    pub fn with_name_capacity(name_count: usize) -> Self {
        Self::with_capacity(name_count, EXPECTED_NAME_LENGTH * name_count)
    }

    /// Copies an Arrow string array, in which name `i` is `bytes[offsets[i]..offsets[i + 1]]`.
    pub fn from_offsets(bytes: &[u8], offsets: &[i64]) -> Result<Self> {
        let decode_name =
            |&[start, end]: &[i64; 2]| str::from_utf8(bytes.get(start as usize..end as usize)?).ok();
        let names: Option<Self> = offsets.array_windows().map(decode_name).collect();
        names.ok_or_else(|| Error::InvalidInput("names must be valid UTF-8 text".into()))
    }

    /// Appends `name`.
    pub fn push(&mut self, name: &str) {
        self.push_parts([name]);
    }

    /// Appends the concatenation of `parts` as one name.
    #[inline]
    pub fn push_parts<const N: usize>(&mut self, parts: [&str; N]) {
        for part in parts {
            self.text.push_str(part);
        }
        self.end_offsets.push(self.text.len());
    }

    /// Returns the concatenated names, and the byte offset at which each one ends.
    pub fn into_parts(self) -> (String, Vec<usize>) {
        (self.text, self.end_offsets)
    }

    /// The number of names.
    pub fn len(&self) -> usize {
        self.end_offsets.len()
    }

    /// Whether the list has no names.
    pub fn is_empty(&self) -> bool {
        self.end_offsets.is_empty()
    }

    /// Iterates over the names in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        (0..self.len()).map(|index| &self[index])
    }
}

impl Index<usize> for NameList {
    type Output = str;

    #[inline]
    fn index(&self, index: usize) -> &str {
        let start = if index == 0 { 0 } else { self.end_offsets[index - 1] };
        &self.text[start..self.end_offsets[index]]
    }
}

impl<S: AsRef<str>> FromIterator<S> for NameList {
    fn from_iter<I: IntoIterator<Item = S>>(names: I) -> Self {
        let names = names.into_iter();
        let mut list = Self::with_name_capacity(names.size_hint().0);
        names.for_each(|name| list.push(name.as_ref()));
        list
    }
}
