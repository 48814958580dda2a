//! Splitting CSV and TSV into rows and cells.

use std::io::{self, Read};

use broodline::limits::MAX_TEXT_BYTES;
use csv::{ByteRecord, ReaderBuilder};

/// This follows the file as a last row. If it turns up within a cell, a quote was never closed.
const END: &[u8] = b"\n\0\n";

pub(super) struct Row {
    pub(super) line: usize,
    pub(super) last_line: usize,
    pub(super) cells: Vec<String>,
    pub(super) is_utf8: bool,
}

impl Row {
    pub(super) fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// How many cells it has, without the empty ones at its end.
    pub(super) fn extent(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }
}

/// The rows that are not empty, with the spaces around each cell removed. Lines must end with LF.
pub(super) struct Rows<R>(csv::Reader<io::Take<io::Chain<WithoutLeadingSpaces<R>, &'static [u8]>>>);

impl<R: Read> Rows<R> {
    pub(super) fn new(text: R, separator: u8) -> Self {
        let text = WithoutLeadingSpaces { text, separator, position: Position::CellStart }.chain(END);
        Self(
            ReaderBuilder::new()
                .delimiter(separator)
                .has_headers(false)
                .flexible(true)
                .from_reader(text.take(0)),
        )
    }

    pub(super) fn next(&mut self) -> io::Result<Option<Row>> {
        let mut record = ByteRecord::new();
        loop {
            self.0.get_mut().set_limit(MAX_TEXT_BYTES as u64);
            if !self.0.read_byte_record(&mut record)? || record.as_slice() == b"\0" {
                return Ok(None);
            }
            let is_unclosed = record.as_slice().contains(&0) || self.0.get_ref().limit() == 0;
            let breaks = record.as_slice().iter().filter(|byte| **byte == b'\n').count();
            let next_line = usize::try_from(self.0.position().line()).unwrap_or(usize::MAX);
            if is_unclosed {
                return Err(io::Error::other(format!(
                    "line {}: a quote is never closed, or the row is over the limit of {MAX_TEXT_BYTES} bytes",
                    next_line - breaks
                )));
            }
            let row = Row {
                line: next_line - 1 - breaks,
                last_line: next_line - 1,
                cells: record.iter().map(|cell| String::from_utf8_lossy(cell).trim().to_owned()).collect(),
                is_utf8: record.iter().all(|cell| str::from_utf8(cell).is_ok()),
            };
            if row.filled() > 0 {
                return Ok(Some(row));
            }
        }
    }
}

/// Text with LF for every CRLF and CR, so that cells and line numbers are the same however it was saved.
pub(super) struct WithLf<R> {
    text: R,
    follows_cr: bool,
}

impl<R: Read> Read for WithLf<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        read_filtered(&mut self.text, buffer, |byte| {
            match (byte, std::mem::replace(&mut self.follows_cr, byte == b'\r')) {
                (0, _) => Err(super::lines::not_text()),
                (b'\n', true) => Ok(None),
                (b'\r', _) => Ok(Some(b'\n')),
                _ => Ok(Some(byte)),
            }
        })
    }
}

impl<R> WithLf<R> {
    pub(super) fn new(text: R) -> Self {
        Self { text, follows_cr: false }
    }
}

/// Text without the spaces that people type after a separator. The parser would take a quote after them for text.
struct WithoutLeadingSpaces<R> {
    text: R,
    separator: u8,
    position: Position,
}

#[derive(Clone, Copy)]
enum Position {
    CellStart,
    Unquoted,
    Quoted,
    AfterQuote,
}

impl<R: Read> Read for WithoutLeadingSpaces<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        read_filtered(&mut self.text, buffer, |byte| {
            self.position = match (self.position, byte) {
                (Position::Quoted, b'"') => Position::AfterQuote,
                (Position::Quoted, _) | (Position::CellStart | Position::AfterQuote, b'"') => {
                    Position::Quoted
                }
                _ if byte == self.separator || byte == b'\n' => Position::CellStart,
                (Position::CellStart, b' ') => return Ok(None),
                _ => Position::Unquoted,
            };
            Ok(Some(byte))
        })
    }
}

/// Reads the bytes that `filter` gives in place of those of `text`. Only at the end does it give none.
fn read_filtered(
    text: &mut impl Read,
    buffer: &mut [u8],
    mut filter: impl FnMut(u8) -> io::Result<Option<u8>>,
) -> io::Result<usize> {
    loop {
        let count = text.read(buffer)?;
        let mut kept = 0;
        for index in 0..count {
            if let Some(byte) = filter(buffer[index])? {
                buffer[kept] = byte;
                kept += 1;
            }
        }
        if kept > 0 || count == 0 {
            return Ok(kept);
        }
    }
}
