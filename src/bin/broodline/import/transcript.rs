//! The entries of a transcript. One that is damaged costs only itself.

use std::path::Path;

use serde_json::Value;

use super::database::{self, Database};
use super::home::Home;
use super::json::{self, MAX_LARGE_BYTES};
use super::sessions::Transcript;
use super::{Fault, Report};

/// For one transcript. The rest are counted.
const MAX_WARNINGS: usize = 5;

#[derive(Default)]
struct Reader {
    entries: Vec<Value>,
    damage: Vec<Fault>,
    unlisted: usize,
}

pub(super) fn read(transcript: &Transcript, home: &Home, report: &mut Report) -> Result<Vec<Value>, Fault> {
    let mut reader = Reader::default();
    match transcript {
        Transcript::File(path) => reader.read_file(path)?,
        Transcript::Rows(index, id) => {
            home.agents[*index].database.iter().try_for_each(|database| reader.read_rows(database, id))?
        }
    }
    reader.damage.iter().for_each(|fault| report.warn(fault));
    if reader.unlisted > 0 {
        report.warn(format!("{} more lines of that transcript are damaged", reader.unlisted));
    }
    Ok(reader.entries)
}

impl Reader {
    fn read_file(&mut self, path: &Path) -> Result<(), Fault> {
        let bytes =
            json::read_bytes(path, MAX_LARGE_BYTES)?.ok_or_else(|| Fault::new(path, "it is missing"))?;
        let (text, not_text) = json::decode(&bytes);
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
                self.take(entry(line), |cause| Fault::new(path, cause).on_line(number));
            }
        }
        if let Some(line) = not_text {
            self.damage.push(
                Fault::new(path, "this is not UTF-8, and such bytes are replaced by \u{fffd}").on_line(line),
            );
        }
        let is_only_torn = text.starts_with('{') && !text.contains('\n');
        match self.damage.first() {
            Some(fault) if self.entries.is_empty() && !is_only_torn => Err(fault.clone()),
            _ => Ok(()),
        }
    }

    fn read_rows(&mut self, database: &Database, id: &str) -> Result<(), Fault> {
        let (mut room, mut number) = (MAX_LARGE_BYTES, 0);
        database.each("transcript_events", "WHERE session_id = ? ORDER BY seq", [id], |row| {
            number += 1;
            let bytes = match database::bytes(row, "event_zstd") {
                Some(frames) => database::unpack(frames, room),
                None => Ok(database::bytes(row, "event_json").unwrap_or_default().into()),
            };
            let too_large = || {
                Fault::new(
                    &database.path,
                    format!("the transcript {id}: {}", json::too_large(MAX_LARGE_BYTES)),
                )
            };
            room = room.checked_sub(bytes.as_ref().map_or(0, Vec::len) as u64).ok_or_else(too_large)?;
            let read = bytes.and_then(|bytes| entry(&String::from_utf8_lossy(&bytes)));
            self.take(read, |cause| Fault::new(&database.path, format!("entry {number} of {id}: {cause}")));
            Ok(())
        })
    }

    fn take(&mut self, read: Result<Value, String>, place: impl Fn(String) -> Fault) {
        match read {
            Ok(entry) => self.entries.push(entry),
            Err(_) if self.damage.len() == MAX_WARNINGS => self.unlisted += 1,
            Err(cause) => self.damage.push(place(format!("{cause}, so it is left out"))),
        }
    }
}

fn entry(text: &str) -> Result<Value, String> {
    json::parse(text).map(Value::Object).map_err(|(_, cause)| cause)
}
