//! Reading a list that has one item a line, as plain text or as JSONL.

use std::io::{self, BufRead, Read};

use broodline::limits::MAX_TEXT_BYTES;
use serde_json::Value;

use super::items::Item;
use super::json;

pub(super) struct Lines<R> {
    reader: R,
    line: usize,
    /// Where the file's name does not say, the first row does.
    is_jsonl: Option<bool>,
    follows_cr: bool,
}

impl<R: BufRead> Lines<R> {
    pub(super) fn new(reader: R, is_jsonl: Option<bool>) -> Self {
        Self { reader, line: 0, is_jsonl, follows_cr: false }
    }

    pub(super) fn next_item(&mut self) -> io::Result<Option<Item>> {
        while let Some(line) = self.next_line()? {
            self.line += 1;
            if self.is_jsonl.is_none() && begins_array(line.trim_ascii()) {
                return Err(io::Error::other(
                    "it begins as a JSON array does; give --input-format json, or else --input-format lines",
                ));
            }
            if let Some(value) = self.parse(&line) {
                return Ok(Some(Item::new(Some(self.line), value, &line)));
            }
        }
        Ok(None)
    }

    /// A line ends with LF, CRLF or CR. Of one that is over the limit, only enough is kept to tell so.
    fn next_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        for byte in (&mut self.reader).bytes() {
            let byte = byte?;
            match (byte, std::mem::replace(&mut self.follows_cr, byte == b'\r')) {
                (b'\n', true) => {}
                (b'\n' | b'\r', _) => return Ok(Some(line)),
                (0, _) => return Err(not_text()),
                _ if line.len() <= MAX_TEXT_BYTES => line.push(byte),
                _ => {}
            }
        }
        Ok(Some(line).filter(|line| !line.is_empty()))
    }

    fn parse(&mut self, line: &[u8]) -> Option<Result<Value, String>> {
        let text = match str::from_utf8(line) {
            _ if line.len() > MAX_TEXT_BYTES => {
                return Some(Err(format!("the row is over the limit of {MAX_TEXT_BYTES} bytes")));
            }
            Err(_) => return Some(Err("the row is not UTF-8".into())),
            Ok(text) => broodline::text::decode(text).text,
        };
        let text = Some(text.trim()).filter(|text| !text.is_empty())?;
        let is_jsonl = *self.is_jsonl.get_or_insert_with(|| {
            text.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'))
        });
        Some(if is_jsonl { json::parse_row(text) } else { Ok(text.into()) })
    }
}

fn begins_array(line: &[u8]) -> bool {
    line == b"[" || line.starts_with(b"[{\"")
}

pub(super) fn not_text() -> io::Error {
    io::Error::other("it is binary, or UTF-16 with no byte order mark; save it as UTF-8")
}
