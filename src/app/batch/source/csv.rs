//! Splitting CSV and TSV into rows and cells.
//!
//! The `csv` crate accepts any quoting silently. Here a quote that does not enclose a whole cell has to be noticed,
//! because it would otherwise vanish or swallow the rows after it.

use std::io::{BufRead, Read};

use crate::app::batch::error::ListError;
use crate::limits::MAX_TEXT_BYTES;

#[derive(Default)]
pub(super) struct Row {
    pub(super) line: usize,
    pub(super) last_line: usize,
    pub(super) cells: Vec<String>,
    pub(super) is_utf8: bool,
    /// Whether a space follows a separator, as it does in prose.
    pub(super) is_spaced: bool,
    /// Whether a quoted cell spans lines that could each be a row.
    pub(super) may_hide_rows: bool,
}

impl Row {
    pub(super) fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// How many cells it has, without the empty ones at its end.
    pub(super) fn extent(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    /// Whether a blank line lies between this row and the next.
    pub(super) fn stands_apart_from(&self, next: &Self) -> bool {
        next.line > self.last_line + 1
    }
}

/// The rows that are not empty, with the spaces around each cell removed. Lines must end with LF.
pub(super) struct Rows<R> {
    text: R,
    separator: u8,
    quotes_are_text: bool,
    line: usize,
    /// Whether a cell so far began with a quote that did not enclose it.
    pub(super) has_stray_quote: bool,
}

impl<R: BufRead> Rows<R> {
    pub(super) fn new(text: R, separator: u8, quotes_are_text: bool) -> Self {
        Self { text, separator, quotes_are_text, line: 0, has_stray_quote: false }
    }

    pub(super) fn next(&mut self) -> Result<Option<Row>, ListError> {
        loop {
            let mut raw = Vec::new();
            let mut row = Row { line: self.line + 1, ..Row::default() };
            if !self.read_line(&mut raw, row.line)? {
                return Ok(None);
            }
            let mut start = 0;
            while start < raw.len() {
                let (cell, end) = match self.quoted_cell(&mut raw, start, row.line)? {
                    Some(quoted) => quoted,
                    None => {
                        let end = self.end_of_cell(&raw, start);
                        (String::from_utf8_lossy(&raw[start..end]).into_owned(), end)
                    }
                };
                row.is_spaced |= start > 0 && raw[start] == b' ';
                row.cells.push(cell.trim().to_owned());
                start = end + 1;
            }
            row.last_line = self.line;
            row.is_utf8 = str::from_utf8(&raw).is_ok();
            row.may_hide_rows = row.last_line > row.line && self.has_lines_of_equal_width(&raw);
            if row.filled() > 0 {
                return Ok(Some(row));
            }
        }
    }

    /// Appends a line, which always ends with LF. Returns `false` at the end of the text.
    fn read_line(&mut self, raw: &mut Vec<u8>, first_line: usize) -> Result<bool, ListError> {
        if (&mut self.text).take(MAX_TEXT_BYTES as u64 + 1).read_until(b'\n', raw)? == 0 {
            return Ok(false);
        }
        if raw.len() > MAX_TEXT_BYTES {
            return Err(ListError::UnclosedQuote { line: first_line });
        }
        if !raw.ends_with(b"\n") {
            raw.push(b'\n');
        }
        self.line += 1;
        Ok(true)
    }

    /// If quotes enclose the cell at `start`, reads the rest of its lines, and returns its text and its end.
    fn quoted_cell(
        &mut self,
        raw: &mut Vec<u8>,
        start: usize,
        first_line: usize,
    ) -> Result<Option<(String, usize)>, ListError> {
        let open =
            start + raw[start..].iter().take_while(|it| **it == b' ' && **it != self.separator).count();
        if self.quotes_are_text || raw[open] != b'"' {
            return Ok(None);
        }
        let opening_line = self.line;
        let mut close = open + 1;
        loop {
            if close == raw.len() && !self.read_line(raw, first_line)? {
                return Err(ListError::UnclosedQuote { line: opening_line });
            }
            match raw[close..] {
                [b'"', b'"', ..] => close += 2,
                [b'"', ..] => break,
                _ => close += 1,
            }
        }
        let end = self.end_of_cell(raw, close + 1);
        if raw[close + 1..end].trim_ascii().is_empty() {
            return Ok(Some((String::from_utf8_lossy(&raw[open + 1..close]).replace("\"\"", "\""), end)));
        }
        self.has_stray_quote = true;
        if self.line == opening_line {
            return Ok(None);
        }
        Err(ListError::StrayQuote { line: opening_line, last_line: self.line })
    }

    fn end_of_cell(&self, raw: &[u8], from: usize) -> usize {
        from + raw[from..].iter().take_while(|byte| ![self.separator, b'\n'].contains(byte)).count()
    }

    fn has_lines_of_equal_width(&self, raw: &[u8]) -> bool {
        let lines = raw.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
        let mut widths = lines.map(|line| line.split(|byte| *byte == self.separator).count());
        widths.next().is_some_and(|first| widths.all(|width| width == first))
    }
}
