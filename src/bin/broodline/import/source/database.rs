//! Reading one of OpenClaw's SQLite files, without changing anything in its directory.

use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, Params, Row};
use serde_json::Value;
use tempfile::TempDir;

use super::json;
use crate::import::error::Error;

/// These files beside a database hold changes that the database itself may lack.
const JOURNAL_SUFFIXES: [&str; 2] = ["-wal", "-journal"];
const COPY_ATTEMPTS: usize = 5;

pub(crate) struct Database {
    pub(crate) path: PathBuf,
    connection: Connection,
    _copy: Option<TempDir>,
}

impl Database {
    /// Even a reader makes files beside a database in WAL mode, unless it is told that the file cannot change, and
    /// then it skips the WAL. So one that has a WAL is read from a copy.
    pub(crate) fn open(path: &Path) -> Result<Option<Self>, Error> {
        if !path.is_file() {
            return Ok(None);
        }
        let real = path.canonicalize().map_err(Error::of(path))?;
        let has_log = JOURNAL_SUFFIXES
            .iter()
            .any(|suffix| fs::metadata(beside(&real, suffix)).is_ok_and(|log| log.len() > 0));
        let copy = has_log.then(|| copy(&real)).transpose()?;
        let connection = match &copy {
            Some(directory) => Connection::open(directory.path().join("copy")),
            None => {
                let url = url::Url::from_file_path(&real).map_err(|()| Error::new(path, "it has no URL"))?;
                let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
                Connection::open_with_flags(format!("{url}?immutable=1"), flags)
            }
        };
        Ok(Some(Self { path: path.into(), connection: connection.map_err(Error::of(path))?, _copy: copy }))
    }

    /// Visits the rows of a table that the SQL in `clause` selects. A table that this version of OpenClaw lacks has
    /// none.
    pub(crate) fn for_each_row(
        &self,
        table: &str,
        clause: &str,
        values: impl Params,
        mut visit: impl FnMut(&Row<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let failed = |error| Error::new(&self.path, format!("cannot read the table {table}: {error}"));
        let listed = "SELECT 1 FROM sqlite_schema WHERE type = 'table' AND name = ?";
        let mut tables = self.connection.prepare_cached(listed).map_err(failed)?;
        if !tables.exists([table]).map_err(failed)? {
            return Ok(());
        }
        let mut query =
            self.connection.prepare_cached(&format!("SELECT * FROM {table} {clause}")).map_err(failed)?;
        let mut rows = query.query(values).map_err(failed)?;
        while let Some(row) = rows.next().map_err(failed)? {
            visit(row)?;
        }
        Ok(())
    }

    pub(crate) fn count(&self, table: &str, clause: &str) -> Result<usize, Error> {
        let mut count = 0;
        self.for_each_row(table, clause, [], |_| {
            count += 1;
            Ok(())
        })?;
        Ok(count)
    }

    pub(crate) fn distinct(&self, table: &str, column: &str) -> Result<Vec<String>, Error> {
        let mut all = Vec::new();
        self.for_each_row(table, &format!("GROUP BY {column}"), [], |row| {
            all.extend(text(row, column));
            Ok(())
        })?;
        Ok(all)
    }

    /// Parses one column of JSON in each row.
    pub(crate) fn values(&self, table: &str, column: &str, clause: &str) -> Result<Vec<Value>, Error> {
        let mut values = Vec::new();
        self.for_each_row(table, clause, [], |row| {
            values.push(self.json(row, column, &format!("row {} of {table}", values.len() + 1))?);
            Ok(())
        })?;
        Ok(values)
    }

    pub(crate) fn json(&self, row: &Row<'_>, column: &str, row_name: &str) -> Result<Value, Error> {
        let text =
            text(row, column).ok_or_else(|| Error::new(&self.path, format!("{row_name} has no {column}")))?;
        json::parse(&text).map_err(|cause| Error::new(&self.path, format!("{column} in {row_name}: {cause}")))
    }
}

/// Reads a text or a blob.
pub(crate) fn bytes<'a>(row: &'a Row<'_>, column: &str) -> Option<&'a [u8]> {
    match row.get_ref(column).ok()? {
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(bytes),
        _ => None,
    }
}

pub(crate) fn text(row: &Row<'_>, column: &str) -> Option<String> {
    bytes(row, column).map(|bytes| String::from_utf8_lossy(bytes).into_owned())
}

/// Decompresses zstd. It stops one byte past `max_bytes`, however large the frames are.
pub(crate) fn decompress(mut frames: &[u8], max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while !frames.is_empty() && bytes.len() as u64 <= max_bytes {
        let frame = ruzstd::decoding::StreamingDecoder::new(&mut frames).map_err(io::Error::other)?;
        frame.take(max_bytes + 1 - bytes.len() as u64).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn copy(path: &Path) -> Result<TempDir, Error> {
    let suffixes = || [""].into_iter().chain(JOURNAL_SUFFIXES);
    let stamp =
        |suffix| fs::metadata(beside(path, suffix)).ok().map(|found| (found.len(), found.modified().ok()));
    let cannot = |error| Error::new(path, format!("cannot copy it to a temporary directory: {error}"));
    for _ in 0..COPY_ATTEMPTS {
        let before: Vec<_> = suffixes().map(stamp).collect();
        let directory =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir().map_err(cannot)?;
        let copied = suffixes().filter(|suffix| beside(path, suffix).is_file()).try_for_each(|suffix| {
            let to = directory.path().join(format!("copy{suffix}"));
            fs::copy(beside(path, suffix), &to)
                .and_then(|_| fs::set_permissions(to, Permissions::from_mode(0o600)))
        });
        if suffixes().map(stamp).eq(before) {
            return copied.map(|()| directory).map_err(cannot);
        }
    }
    Err(Error::new(path, "it keeps changing; stop OpenClaw, and import again"))
}
