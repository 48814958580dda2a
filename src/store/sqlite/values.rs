//! Conversions between the kernel's values and SQLite's columns.

use rusqlite::Row;
use serde::Deserialize;
use serde::de::value::StrDeserializer;

use super::error::Error;
use crate::{Money, SessionId, Spend, Status};

/// Reads text that may not be UTF-8. That fails no query: whoever parses the text finds that one value damaged.
pub(super) fn text(row: &Row<'_>, column: usize) -> rusqlite::Result<String> {
    Ok(String::from_utf8_lossy(row.get_ref(column)?.as_bytes()?).into_owned())
}

pub(super) fn session_id(row: &Row<'_>, column: usize) -> Result<SessionId, Error> {
    Ok(row.get_ref(column)?.as_str().map_err(rusqlite::Error::from)?.parse()?)
}

pub(super) fn optional_session_id(row: &Row<'_>, column: usize) -> Result<Option<SessionId>, Error> {
    let id = row.get_ref(column)?.as_str_or_null().map_err(rusqlite::Error::from)?;
    Ok(id.map(str::parse).transpose()?)
}

/// A session whose status is damaged counts as ended, so that it can be deleted.
pub(super) fn status(row: &Row<'_>, column: usize) -> rusqlite::Result<Status> {
    let name = row.get_ref(column)?.as_str().unwrap_or_default();
    Ok(Status::deserialize(StrDeserializer::<serde_json::Error>::new(name)).unwrap_or(Status::Ended))
}

/// Reads the tokens, cost and agents in the first three columns.
pub(super) fn spend(row: &Row<'_>) -> rusqlite::Result<Spend> {
    Ok(Spend::new(row.get(0)?, Money::from_billionths(row.get(1)?), row.get(2)?))
}

/// Clamps a number to SQLite's signed integers.
pub(super) fn signed(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}
