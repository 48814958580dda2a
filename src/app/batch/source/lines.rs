//! Reading a list that has one item on each line, as plain text or as JSONL.

use std::io::{self, BufRead, BufReader, Read};

use super::item::{Item, Visit};
use super::json;
use crate::app::batch::error::{ListError, RowError};
use crate::limits::MAX_TEXT_BYTES;

const NOT_TEXT: &str = "it is binary, or UTF-16 with no byte order mark; save it as UTF-8";

/// If `is_jsonl` is `None`, the first row decides.
pub(super) fn read(
    text: impl Read,
    mut is_jsonl: Option<bool>,
    visit: &mut Visit<'_>,
) -> Result<(), ListError> {
    let mut text = BufReader::new(WithLf::new(text));
    for number in 1.. {
        let mut line = Vec::new();
        if (&mut text).take(MAX_TEXT_BYTES as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        line.pop_if(|byte| *byte == b'\n');
        if is_jsonl.is_none() && (line.trim_ascii() == b"[" || line.trim_ascii().starts_with(b"[{\"")) {
            return Err(ListError::UnexpectedArray);
        }
        // Files that were joined have a byte order mark at the start of each.
        let parsed = match str::from_utf8(&line).map(|row| row.trim_start_matches('\u{feff}').trim()) {
            _ if line.len() > MAX_TEXT_BYTES => {
                text.skip_until(b'\n')?;
                Err(RowError::TooLong)
            }
            Err(_) => Err(RowError::NotUtf8),
            Ok("") => continue,
            Ok(row) => {
                let begins_object =
                    || row.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'));
                if *is_jsonl.get_or_insert_with(begins_object) {
                    json::parse_row(row)
                } else {
                    Ok(row.into())
                }
            }
        };
        if !visit(Item::new(Some(number), parsed, &line)) {
            break;
        }
    }
    Ok(())
}

/// Text with LF for every CRLF and CR, so that items and line numbers are the same however it was saved. A NUL is an error.
pub(super) struct WithLf<R> {
    text: R,
    follows_cr: bool,
}

impl<R> WithLf<R> {
    pub(super) fn new(text: R) -> Self {
        Self { text, follows_cr: false }
    }
}

impl<R: Read> Read for WithLf<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.text.read(buffer)?;
            let mut kept = 0;
            for index in 0..count {
                let byte = buffer[index];
                buffer[kept] = match (byte, std::mem::replace(&mut self.follows_cr, byte == b'\r')) {
                    (0, _) => return Err(io::Error::other(NOT_TEXT)),
                    (b'\n', true) => continue,
                    (b'\r', _) => b'\n',
                    _ => byte,
                };
                kept += 1;
            }
            // Returning 0 would mean the end of the text.
            if kept > 0 || count == 0 {
                return Ok(kept);
            }
        }
    }
}
