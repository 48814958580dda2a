//! Listing the live nodes of a cluster, with their load.

use serde::Serialize;

use super::database::Database;
use super::values::number;
use crate::Timestamp;
use crate::store::StoreError;

/// An owner of trees, with its load.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Node {
    /// Its name for this lease.
    pub id: String,
    /// The label with which it [joined](super::Postgres::join), or an empty string.
    pub label: String,
    /// When the lease began, on the database's clock.
    pub started_at: Timestamp,
    /// When the lease ends unless it is renewed, on the database's clock.
    pub expires_at: Timestamp,
    /// The number of unfinished trees that it owns.
    pub trees: u64,
    /// The number of their sessions that hold a slot.
    pub running: u64,
    /// The number that wait for a slot.
    pub queued: u64,
    /// The number that wait for something else.
    pub waiting: u64,
}

impl Database {
    pub(super) async fn nodes(&self) -> Result<Vec<Node>, StoreError> {
        let sql = "SELECT name::text, label, trees, running, queued, waiting,
                          (extract(epoch FROM started_at) * 1000)::bigint AS started, (extract(epoch FROM expires_at) * 1000)::bigint AS expires
                   FROM live_nodes, LATERAL (
                       SELECT count(*) FILTER (WHERE id = root) AS trees, count(*) FILTER (WHERE status = 'running') AS running,
                              count(*) FILTER (WHERE status = 'queued') AS queued, count(*) FILTER (WHERE status = 'waiting') AS waiting
                       FROM trees JOIN sessions ON tree = root AND NOT settled WHERE owner = name
                   ) AS load ORDER BY started_at";
        self.select(sql, &[], |row| {
            Ok(Node {
                id: row.try_get("name")?,
                label: row.try_get("label")?,
                started_at: Timestamp::from_millis(number(row, "started")?),
                expires_at: Timestamp::from_millis(number(row, "expires")?),
                trees: number(row, "trees")?,
                running: number(row, "running")?,
                queued: number(row, "queued")?,
                waiting: number(row, "waiting")?,
            })
        })
        .await
    }
}
