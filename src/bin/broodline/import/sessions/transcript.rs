//! Reading the entries of a transcript. A damaged entry is skipped with a warning.

use std::path::Path;

use broodline::BoxError;
use serde_json::Value;

use super::discover::Transcript;
use crate::import::error::Error;
use crate::import::report::Report;
use crate::import::source::database::{self, Database};
use crate::import::source::json::{self, MAX_LARGE_BYTES};
use crate::import::source::state_dir::StateDir;

/// One transcript gives at most this many warnings, and the rest are only counted.
const MAX_WARNINGS: usize = 5;

#[derive(Default)]
struct TranscriptReader {
    entries: Vec<Value>,
    damage: Vec<Error>,
    unlisted: usize,
}

pub(crate) fn read(
    transcript: &Transcript,
    source: &StateDir,
    report: &mut Report,
) -> Result<Vec<Value>, Error> {
    let mut reader = TranscriptReader::default();
    match transcript {
        Transcript::File(path) => reader.read_file(path)?,
        Transcript::Rows(index, id) => {
            if let Some(database) = &source.agents[*index].database {
                reader.read_rows(database, id)?;
            }
        }
    }
    reader.damage.iter().for_each(|error| report.warn(error));
    if reader.unlisted > 0 {
        report.warn(format!("{} more lines of that transcript are damaged", reader.unlisted));
    }
    Ok(reader.entries)
}

impl TranscriptReader {
    fn read_file(&mut self, path: &Path) -> Result<(), Error> {
        let bytes =
            json::read_bytes(path, MAX_LARGE_BYTES)?.ok_or_else(|| Error::new(path, "it is missing"))?;
        let (text, invalid_line) = json::decode(&bytes);
        // An editor may have laid it out as one list.
        if text.trim_start().starts_with('[')
            && let Ok(entries) = json::parse(&text)
        {
            self.entries = entries;
        } else {
            let is_entry = |line: &str| !line.is_empty() && !line.starts_with('#') && !line.starts_with("//");
            let lines = text
                .lines()
                .map(|line| line.trim_matches(|c: char| c.is_whitespace() || "\u{feff}\0".contains(c)));
            for (line, number) in lines.zip(1..).filter(|(line, _)| is_entry(line)) {
                self.push(parse_entry(line), |cause| Error::new(path, cause).on_line(number));
            }
        }
        if let Some(line) = invalid_line {
            let cause = "this is not UTF-8, and such bytes are replaced by \u{fffd}";
            self.damage.push(Error::new(path, cause).on_line(line));
        }
        let is_one_torn_line = text.starts_with('{') && !text.contains('\n');
        match self.damage.first() {
            Some(error) if self.entries.is_empty() && !is_one_torn_line => Err(error.clone()),
            _ => Ok(()),
        }
    }

    fn read_rows(&mut self, database: &Database, id: &str) -> Result<(), Error> {
        let mut bytes_left = MAX_LARGE_BYTES;
        let mut number = 0;
        database.for_each_row("transcript_events", "WHERE session_id = ? ORDER BY seq", [id], |row| {
            number += 1;
            let bytes = match database::bytes(row, "event_zstd") {
                Some(frames) => database::decompress(frames, bytes_left),
                None => Ok(database::bytes(row, "event_json").unwrap_or_default().into()),
            };
            let too_large = || {
                let cause = format!("the transcript {id}: {}", json::too_large(MAX_LARGE_BYTES));
                Error::new(&database.path, cause)
            };
            bytes_left =
                bytes_left.checked_sub(bytes.as_ref().map_or(0, Vec::len) as u64).ok_or_else(too_large)?;
            let read = bytes
                .map_err(|cause| format!("its zstd is damaged ({cause})").into())
                .and_then(|bytes| parse_entry(&String::from_utf8_lossy(&bytes)));
            self.push(read, |cause| Error::new(&database.path, format!("entry {number} of {id}: {cause}")));
            Ok(())
        })
    }

    fn push(&mut self, read: Result<Value, BoxError>, locate: impl Fn(String) -> Error) {
        match read {
            Ok(entry) => self.entries.push(entry),
            Err(_) if self.damage.len() == MAX_WARNINGS => self.unlisted += 1,
            Err(cause) => self.damage.push(locate(format!("{cause}, so it is left out"))),
        }
    }
}

fn parse_entry(text: &str) -> Result<Value, BoxError> {
    Ok(Value::Object(json::parse(text)?))
}
