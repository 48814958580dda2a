//! Between the kernel's values and the columns'.

use serde::Deserialize;
use serde::de::value::StrDeserializer;
use tokio_postgres::Row;

use super::fault::Fault;
use crate::{Money, SessionId, Spend, Status};

/// PostgreSQL's integers are signed.
pub(super) fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

pub(super) fn number(row: &Row, column: &str) -> Result<u64, Fault> {
    Ok(row.try_get::<_, i64>(column)?.unsigned_abs())
}

pub(super) fn session(row: &Row, column: &str) -> Result<SessionId, Fault> {
    Ok(SessionId::from_u128(row.try_get::<_, uuid::Uuid>(column)?.as_u128()))
}

pub(super) fn uuid(session: SessionId) -> uuid::Uuid {
    uuid::Uuid::from_u128(session.as_u128())
}

/// A session whose status is damaged counts as ended, so that it can be deleted.
pub(super) fn status(row: &Row) -> Result<Status, Fault> {
    Ok(Status::deserialize(StrDeserializer::<serde_json::Error>::new(row.try_get("status")?))
        .unwrap_or(Status::Ended))
}

pub(super) fn spend(row: &Row) -> Result<Spend, Fault> {
    let agents = number(row, "agents")?.try_into().unwrap_or(u32::MAX);
    Ok(Spend::new(number(row, "tokens")?, Money::from_billionths(number(row, "cost")?), agents))
}

/// A column of text cannot hold NUL.
pub(super) fn text(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}
