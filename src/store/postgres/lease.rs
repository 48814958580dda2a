//! A node's name, which is good for as long as it is renewed in time.
//!
//! The database lets a lease end `length` after it last saw a renewal. The node gives it up a fifth of that sooner, counted
//! from before it asked, so it has stopped by the time that another may start. Neither clock needs to agree with the other.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::poll_fn;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::timeout;
use tokio_postgres::AsyncMessage;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::address::APPLICATION;
use super::database::Database;
use super::fault::Fault;
use super::values::{number, session};
use crate::store::StoreError;
use crate::{SessionId, Timestamp};

const RENEWALS_A_LEASE: u32 = 10;
/// How often mail is looked for when no notification has come.
const MAIL_POLL: Duration = Duration::from_millis(500);

const RENEW: &str = "UPDATE nodes SET expires_at = clock_timestamp() + make_interval(secs => $2)
                     WHERE name = $1 AND expires_at > clock_timestamp()";
/// A frozen client's transaction is ended by its own timeout, unless it froze half way through a message.
const END_STALLED: &str = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = $1 AND datname = current_database() AND usename = session_user AND wait_event_type = 'Client'
      AND xact_start IS NOT NULL AND state_change < clock_timestamp() - make_interval(secs => $2)
      AND pid IN (SELECT pid FROM pg_locks WHERE relation = 'batches'::regclass)";
const TIDY: &str = "DELETE FROM nodes WHERE expires_at < now() - interval '5 minutes' AND NOT EXISTS (SELECT FROM trees WHERE owner = name);
    DELETE FROM batches WHERE at < now() - interval '7 days'";

/// An owner of trees, with its load.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Node {
    /// Its name for this lease.
    pub id: String,
    /// What it [joined](super::Postgres::join) as, if it did.
    pub label: String,
    /// When the lease began, on the database's clock.
    pub started_at: Timestamp,
    /// When it ends unless it is renewed, likewise.
    pub expires_at: Timestamp,
    /// The unfinished trees that it owns.
    pub trees: u64,
    /// Their sessions that hold a slot.
    pub running: u64,
    /// Those that need one.
    pub queued: u64,
    /// Those that wait for something else.
    pub waiting: u64,
}

pub(super) struct Lease {
    terms: Arc<Terms>,
    _keeper: AbortOnDropHandle<()>,
}

struct Terms {
    database: Arc<Database>,
    length: Duration,
    held: Mutex<Option<Held>>,
    /// Set once it has joined.
    label: Mutex<Option<String>>,
    taking: tokio::sync::Mutex<()>,
    is_notified: Arc<AtomicBool>,
    mail: Mutex<LastLook>,
}

#[derive(Default)]
struct LastLook {
    at: Option<Instant>,
    /// By session and id.
    found: HashSet<(SessionId, u64)>,
}

#[derive(Clone, Copy)]
struct Held {
    name: Uuid,
    /// By both clocks: one stands still while the machine sleeps, and the other can be set back.
    asked_at: (Instant, SystemTime),
    is_lost: bool,
}

fn now() -> (Instant, SystemTime) {
    (Instant::now(), SystemTime::now())
}

impl Lease {
    pub(super) fn new(database: Arc<Database>, length: Duration) -> Self {
        let terms = Arc::new(Terms {
            database,
            length,
            held: Mutex::default(),
            label: Mutex::default(),
            taking: tokio::sync::Mutex::default(),
            is_notified: Arc::default(),
            mail: Mutex::default(),
        });
        Self { _keeper: AbortOnDropHandle::new(tokio::spawn(Arc::clone(&terms).keep())), terms }
    }

    /// None while it has lapsed.
    pub(super) fn name(&self) -> Option<Uuid> {
        self.terms.held().filter(|held| !held.is_lost).map(|held| held.name)
    }

    pub(super) fn has_lapsed(&self) -> bool {
        self.terms.held().is_some_and(|held| held.is_lost)
    }

    /// Takes a name, unless it has one, lapsed or not.
    pub(super) async fn take(&self) -> Result<(), StoreError> {
        self.terms.take().await
    }

    pub(super) async fn join(&self, label: &str) -> Result<(), StoreError> {
        *self.terms.label.lock() = Some(super::values::text(label));
        self.take().await?;
        let values = (self.name(), self.terms.label.lock().clone());
        self.terms
            .database
            .select("UPDATE nodes SET label = $2 WHERE name = $1", &[&values.0, &values.1], |_| Ok(()))
            .await
            .map(drop)
    }

    /// It stays a member only if the lease was lost, and not given up.
    pub(super) async fn release(&self) -> Result<(), StoreError> {
        let _alone = self.terms.taking.lock().await;
        if !self.has_lapsed() {
            *self.terms.label.lock() = None;
        }
        let Some(Held { name, .. }) = self.terms.held.lock().take() else { return Ok(()) };
        let sql = "UPDATE nodes SET expires_at = least(expires_at, statement_timestamp()) WHERE name = $1";
        // The first connection may have been cut while it lay idle.
        let resign = async || self.terms.database.select(sql, &[&name], |_| Ok(())).await.map(drop);
        if resign().await.is_ok() { Ok(()) } else { resign().await }
    }

    /// Mail stays marked until it is consumed, so an answer that is lost loses no news.
    pub(super) async fn mailed(&self) -> Result<Vec<(SessionId, SessionId)>, StoreError> {
        let terms = &self.terms;
        let is_due = terms.is_notified.swap(false, Ordering::Relaxed)
            || terms.mail.lock().at.is_none_or(|at| at.elapsed() > MAIL_POLL);
        let Some(name) = self.name().filter(|_| is_due) else { return Ok(Vec::new()) };
        let sql = "SELECT tree, session, mail.id FROM mail JOIN sessions ON sessions.id = session WHERE for_node = $1";
        let read = |row: &_| Ok((session(row, "tree")?, (session(row, "session")?, number(row, "id")?)));
        let found = terms.database.select(sql, &[&name], read).await?;
        let look = LastLook { at: Some(Instant::now()), found: found.iter().map(|(_, it)| *it).collect() };
        let known = std::mem::replace(&mut *terms.mail.lock(), look).found;
        let news: HashSet<_> = found
            .into_iter()
            .filter(|(_, it)| !known.contains(it))
            .map(|(tree, (to, _))| (tree, to))
            .collect();
        Ok(news.into_iter().collect())
    }
}

impl Terms {
    /// Once lost it stays so, even if a renewal turns out to have got through.
    fn held(&self) -> Option<Held> {
        let mut held = self.held.lock();
        if let Some(Held { asked_at: (instant, wall), is_lost, .. }) = &mut *held {
            *is_lost |= instant.elapsed().max(wall.elapsed().unwrap_or_default()) >= self.length * 4 / 5;
        }
        *held
    }

    async fn take(&self) -> Result<(), StoreError> {
        let _alone = self.taking.lock().await;
        if self.held().is_none() {
            let (name, asked_at, label) =
                (Uuid::new_v4(), now(), self.label.lock().clone().unwrap_or_default());
            let sql = "INSERT INTO nodes (name, label, expires_at) VALUES ($1, $2, clock_timestamp() + make_interval(secs => $3))";
            self.database.select(sql, &[&name, &label, &self.length.as_secs_f64()], |_| Ok(())).await?;
            *self.held.lock() = Some(Held { name, asked_at, is_lost: false });
        }
        Ok(())
    }

    async fn keep(self: Arc<Self>) {
        loop {
            if (self.held().is_some() || self.label.lock().is_some())
                && let Err(cause) = self.keep_connected().await
            {
                tracing::debug!(%cause, "the lease's connection ended");
            }
            tokio::time::sleep(self.length / RENEWALS_A_LEASE / 4).await;
        }
    }

    /// It has a connection of its own, so that no read or write holds a renewal up. Notifications come by it too.
    async fn keep_connected(&self) -> Result<(), Fault> {
        let (address, patience) = (&self.database.address, self.length / 4);
        let (client, mut connection) =
            timeout(patience * 2, address.config.connect(address.tls.clone())).await??;
        let is_notified = Arc::clone(&self.is_notified);
        let _listener = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                is_notified.fetch_or(matches!(message, AsyncMessage::Notification(_)), Ordering::Relaxed);
            }
        }));
        timeout(patience, client.batch_execute(&self.database.settings)).await??;
        let (mut listening, seconds) = (None, self.length.as_secs_f64());
        for round in (0..RENEWALS_A_LEASE * 30).cycle() {
            if self.label.lock().is_some() {
                self.take().await.map_err(|error| Fault::Passing(error.to_string()))?;
            }
            let Some(Held { name, is_lost: false, .. }) = self.held() else { break };
            let asked_at = now();
            let is_renewed = timeout(patience, client.execute(RENEW, &[&name, &seconds])).await?? == 1;
            if self.held().is_some()
                && let Some(held) = self.held.lock().as_mut().filter(|held| held.name == name)
            {
                (held.asked_at, held.is_lost) = (asked_at, held.is_lost || !is_renewed);
            }
            if listening.replace(name) != Some(name) {
                timeout(patience, client.batch_execute(&format!(r#"UNLISTEN *; LISTEN "{name}""#))).await??;
            }
            if round % 2 == 1 {
                timeout(patience, client.execute(END_STALLED, &[&APPLICATION, &(seconds / 2.0)])).await??;
            }
            if round == 1 {
                timeout(patience, client.batch_execute(TIDY)).await??;
            }
            tokio::time::sleep(self.length / RENEWALS_A_LEASE).await;
        }
        Ok(())
    }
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
