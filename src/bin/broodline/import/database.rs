//! One of OpenClaw's SQLite files, read so that nothing in its folder changes.

use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, Params, Row};
use serde_json::Value;
use tempfile::TempDir;

use super::{Fault, json};

/// What holds changes that the file itself may lack.
const LOGS: [&str; 2] = ["-wal", "-journal"];
const COPY_ATTEMPTS: usize = 5;

pub(super) struct Database {
    pub(super) path: PathBuf,
    connection: Connection,
    _copy: Option<TempDir>,
}

impl Database {
    /// Even a reader makes files beside a database in WAL mode, unless it is told that the file cannot change, and
    /// then it skips the WAL. So one that has a WAL is read from a copy.
    pub(super) fn open(path: &Path) -> Result<Option<Self>, Fault> {
        if !path.is_file() {
            return Ok(None);
        }
        let real = path.canonicalize().map_err(Fault::of(path))?;
        let has_log = LOGS.iter().any(|end| fs::metadata(beside(&real, end)).is_ok_and(|log| log.len() > 0));
        let copy = has_log.then(|| copy(&real)).transpose()?;
        let connection = match &copy {
            Some(folder) => Connection::open(folder.path().join("copy")),
            None => {
                let url = url::Url::from_file_path(&real).map_err(|()| Fault::new(path, "it has no URL"))?;
                let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
                Connection::open_with_flags(format!("{url}?immutable=1"), flags)
            }
        };
        Ok(Some(Self { path: path.into(), connection: connection.map_err(Fault::of(path))?, _copy: copy }))
    }

    /// Goes through the rows that `rest` picks of a table. One that this version of OpenClaw lacks has none.
    pub(super) fn each(
        &self,
        table: &str,
        rest: &str,
        values: impl Params,
        mut take: impl FnMut(&Row<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let fault = |error| Fault::new(&self.path, format!("cannot read the table {table}: {error}"));
        let listed = "SELECT 1 FROM sqlite_schema WHERE type = 'table' AND name = ?";
        if self
            .connection
            .prepare_cached(listed)
            .and_then(|mut query| query.exists([table]))
            .map_err(fault)?
        {
            let mut query =
                self.connection.prepare_cached(&format!("SELECT * FROM {table} {rest}")).map_err(fault)?;
            let mut rows = query.query(values).map_err(fault)?;
            while let Some(row) = rows.next().map_err(fault)? {
                take(row)?;
            }
        }
        Ok(())
    }

    pub(super) fn count(&self, table: &str, rest: &str) -> Result<usize, Fault> {
        let mut count = 0;
        self.each(table, rest, [], |_| {
            count += 1;
            Ok(())
        })?;
        Ok(count)
    }

    pub(super) fn distinct(&self, table: &str, column: &str) -> Result<Vec<String>, Fault> {
        let mut all = Vec::new();
        self.each(table, &format!("GROUP BY {column}"), [], |row| {
            all.extend(text(row, column));
            Ok(())
        })?;
        Ok(all)
    }

    /// One column of JSON, of each row.
    pub(super) fn values(&self, table: &str, column: &str, rest: &str) -> Result<Vec<Value>, Fault> {
        let mut values = Vec::new();
        self.each(table, rest, [], |row| {
            values.push(self.json(row, column, &format!("row {} of {table}", values.len() + 1))?);
            Ok(())
        })?;
        Ok(values)
    }

    pub(super) fn json(&self, row: &Row<'_>, column: &str, place: &str) -> Result<Value, Fault> {
        let text =
            text(row, column).ok_or_else(|| Fault::new(&self.path, format!("{place} has no {column}")))?;
        json::parse(&text)
            .map_err(|(_, cause)| Fault::new(&self.path, format!("{column} in {place}: {cause}")))
    }
}

/// Of a text or a blob.
pub(super) fn bytes<'a>(row: &'a Row<'_>, column: &str) -> Option<&'a [u8]> {
    match row.get_ref(column).ok()? {
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(bytes),
        _ => None,
    }
}

pub(super) fn text(row: &Row<'_>, column: &str) -> Option<String> {
    bytes(row, column).map(|bytes| String::from_utf8_lossy(bytes).into_owned())
}

/// It stops one byte past `most`, whatever the frames would come to.
pub(super) fn unpack(mut frames: &[u8], most: u64) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    while !frames.is_empty() && bytes.len() as u64 <= most {
        let damaged = |error: &dyn std::fmt::Display| format!("its zstd is damaged ({error})");
        let frame = ruzstd::decoding::StreamingDecoder::new(&mut frames).map_err(|error| damaged(&error))?;
        frame.take(most + 1 - bytes.len() as u64).read_to_end(&mut bytes).map_err(|error| damaged(&error))?;
    }
    Ok(bytes)
}

fn beside(path: &Path, end: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(end);
    name.into()
}

fn copy(path: &Path) -> Result<TempDir, Fault> {
    let ends = || [""].into_iter().chain(LOGS);
    let stamp = |end| fs::metadata(beside(path, end)).ok().map(|found| (found.len(), found.modified().ok()));
    let cannot = |error| Fault::new(path, format!("cannot copy it to a temporary folder: {error}"));
    for _ in 0..COPY_ATTEMPTS {
        let before: Vec<_> = ends().map(stamp).collect();
        let folder =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir().map_err(cannot)?;
        let copied = ends().filter(|end| beside(path, end).is_file()).try_for_each(|end| {
            let to = folder.path().join(format!("copy{end}"));
            fs::copy(beside(path, end), &to)
                .and_then(|_| fs::set_permissions(to, Permissions::from_mode(0o600)))
        });
        if ends().map(stamp).eq(before) {
            return copied.map(|()| folder).map_err(cannot);
        }
    }
    Err(Fault::new(path, "it keeps changing; stop OpenClaw, and import again"))
}
