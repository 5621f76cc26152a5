//! A cursor over the whitespace, comments and labels that Newick and NEXUS share.

use std::borrow::Cow;

use super::syntax::BYTE_ORDER_MARK;
use crate::{Error, Result};

/// Whether each byte value ends an unquoted label.
pub type DelimiterTable = [bool; 256];

pub const fn build_delimiter_table(delimiters: &[u8]) -> DelimiterTable {
    let mut table = [false; 256];
    let mut index = 0;
    while index < delimiters.len() {
        table[delimiters[index] as usize] = true;
        index += 1;
    }
    table
}

#[derive(Clone, Default)]
pub struct Scanner<'a> {
    pub text: &'a str,
    /// The byte offset of the cursor.
    pub position: usize,
    /// The name of the format, for errors.
    format: &'static str,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str, format: &'static str) -> Self {
        Self { text: text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text), position: 0, format }
    }

    #[inline(always)]
    pub fn remaining(&self) -> &'a str {
        &self.text[self.position..]
    }

    #[cold]
    pub fn build_error(&self, reason: &str) -> Error {
        let consumed = &self.text[..self.position];
        let line_start = consumed.rfind('\n').map_or(0, |newline| newline + 1);
        let line = consumed.matches('\n').count() + 1;
        let column = consumed[line_start..].chars().count() + 1;
        Error::InvalidInput(format!("broken {} at line {line}, column {column}: {reason}", self.format))
    }

    /// Advances to the next byte that is neither whitespace nor in a comment, and returns it.
    #[inline(always)]
    pub fn peek_byte(&mut self) -> Result<Option<u8>> {
        match self.text.as_bytes().get(self.position) {
            Some(&byte) if byte > b' ' && byte != b'[' => Ok(Some(byte)),
            _ => self.skip_whitespace_and_comments(),
        }
    }

    fn skip_whitespace_and_comments(&mut self) -> Result<Option<u8>> {
        loop {
            match self.text.as_bytes().get(self.position) {
                Some(b'[') => self.skip_comment()?,
                Some(byte) if byte.is_ascii_whitespace() => self.position += 1,
                byte => return Ok(byte.copied()),
            }
        }
    }

    /// Skips a comment, which may contain others.
    fn skip_comment(&mut self) -> Result<()> {
        let mut depth = 0_usize;
        let end = self.remaining().bytes().position(|byte| {
            depth = depth + usize::from(byte == b'[') - usize::from(byte == b']');
            depth == 0
        });
        self.position += 1 + end.ok_or_else(|| self.build_error("this comment has no closing ]"))?;
        Ok(())
    }

    #[inline(always)]
    pub fn read_unquoted_label(&mut self, is_delimiter: &DelimiterTable) -> &'a str {
        let remaining = self.remaining();
        let end = remaining.bytes().position(|byte| is_delimiter[byte as usize]).unwrap_or(remaining.len());
        self.position += end;
        remaining[..end].trim_ascii_end()
    }

    /// Reads the label that starts with the quote at the cursor. Inside it, a doubled quote is one quote.
    pub fn read_quoted_label(&mut self) -> Result<Cow<'a, str>> {
        let (quote, doubled_quote) =
            if self.remaining().starts_with('"') { ("\"", "\"\"") } else { ("'", "''") };
        let quote_char = char::from(quote.as_bytes()[0]);
        let start = self.position + 1;
        let mut end = start;
        loop {
            end += self.text[end..]
                .find(quote_char)
                .ok_or_else(|| self.build_error("this quote is never closed"))?;
            if !self.text[end..].starts_with(doubled_quote) {
                break;
            }
            end += 2;
        }
        self.position = end + 1;
        let label = &self.text[start..end];
        Ok(if label.contains(quote_char) { label.replace(doubled_quote, quote).into() } else { label.into() })
    }
}

/// The first token of a NEXUS file.
pub const NEXUS_SIGNATURE: &str = "#nexus";

/// Returns whether `text` starts with `#NEXUS`, in any letter case.
pub fn is_nexus(text: &str) -> bool {
    let mut scanner = Scanner::new(text, "NEXUS");
    scanner.peek_byte().is_ok()
        && scanner
            .remaining()
            .get(..NEXUS_SIGNATURE.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(NEXUS_SIGNATURE))
}
