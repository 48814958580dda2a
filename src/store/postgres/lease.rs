//! The lease by which a node owns trees. It gives the node a name, which is valid while it is renewed in time.
//!
//! The database lets a lease end `length` after it last saw a renewal. The node gives it up a fifth of that sooner,
//! counted from before it asked, so it has stopped by the time that another may start. Neither clock needs to agree
//! with the other.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::connection::APPLICATION_NAME;
use super::database::Database;
use super::values::{number, session, text};
use crate::store::StoreError;
use crate::{BoxError, SessionId};

const RENEWALS_PER_LEASE: u32 = 10;
const RENEWALS_PER_STALL_CHECK: u32 = 2;
const RENEWALS_PER_CLEANUP: u32 = 30 * RENEWALS_PER_LEASE;
/// How often to poll for mail when no notification has come.
const MAIL_POLL_INTERVAL: Duration = Duration::from_millis(500);

const RENEW: &str = "UPDATE nodes SET expires_at = clock_timestamp() + make_interval(secs => $2)
                     WHERE name = $1 AND expires_at > clock_timestamp() RETURNING 1";
/// A frozen client's transaction is ended by its own timeout, unless it froze half way through a message.
const TERMINATE_STALLED: &str = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = $1 AND datname = current_database() AND usename = session_user AND wait_event_type = 'Client'
      AND xact_start IS NOT NULL AND state_change < clock_timestamp() - make_interval(secs => $2)
      AND pid IN (SELECT pid FROM pg_locks WHERE relation = 'batches'::regclass)";
const DELETE_EXPIRED: [&str; 2] = [
    "DELETE FROM nodes WHERE expires_at < now() - interval '5 minutes' AND NOT EXISTS (SELECT FROM trees WHERE owner = name)",
    "DELETE FROM batches WHERE at < now() - interval '7 days'",
];

pub(super) struct Lease {
    state: Arc<State>,
    _renewer: AbortOnDropHandle<()>,
}

struct State {
    database: Arc<Database>,
    length: Duration,
    grant: Mutex<Option<Grant>>,
    /// The label is set once the node has joined.
    label: Mutex<Option<String>>,
    acquiring: tokio::sync::Mutex<()>,
    is_notified: Arc<AtomicBool>,
    mail: Mutex<LastPoll>,
}

#[derive(Default)]
struct LastPoll {
    at: Option<Instant>,
    /// The mail that was found, as `(session, id)`.
    found: HashSet<(SessionId, u64)>,
}

#[derive(Clone, Copy)]
struct Grant {
    name: Uuid,
    /// Both clocks are read: one stands still while the machine sleeps, and the other can be set back.
    requested_at: (Instant, SystemTime),
    is_lost: bool,
}

fn now() -> (Instant, SystemTime) {
    (Instant::now(), SystemTime::now())
}

impl Lease {
    pub(super) fn new(database: Arc<Database>, length: Duration) -> Self {
        let state = Arc::new(State {
            database,
            length,
            grant: Mutex::default(),
            label: Mutex::default(),
            acquiring: tokio::sync::Mutex::default(),
            is_notified: Arc::default(),
            mail: Mutex::default(),
        });
        Self { _renewer: AbortOnDropHandle::new(tokio::spawn(Arc::clone(&state).renew_loop())), state }
    }

    /// Returns `None` if there is no lease, or if it has lapsed.
    pub(super) fn name(&self) -> Option<Uuid> {
        self.state.grant().filter(|grant| !grant.is_lost).map(|grant| grant.name)
    }

    pub(super) fn has_lapsed(&self) -> bool {
        self.state.grant().is_some_and(|grant| grant.is_lost)
    }

    /// Acquires a lease, unless there is one already, lapsed or not.
    pub(super) async fn acquire(&self) -> Result<(), StoreError> {
        self.state.acquire().await
    }

    pub(super) async fn join(&self, label: &str) -> Result<(), StoreError> {
        let label = text(label);
        *self.state.label.lock() = Some(label.clone());
        self.acquire().await?;
        let sql = "UPDATE nodes SET label = $2 WHERE name = $1";
        self.state.database.execute(sql, &[&self.name(), &label]).await
    }

    /// Ends the lease. A node that had joined joins again only if the lease had lapsed.
    pub(super) async fn release(&self) -> Result<(), StoreError> {
        let _lock = self.state.acquiring.lock().await;
        if !self.has_lapsed() {
            *self.state.label.lock() = None;
        }
        let Some(Grant { name, .. }) = self.state.grant.lock().take() else { return Ok(()) };
        let sql = "UPDATE nodes SET expires_at = least(expires_at, statement_timestamp()) WHERE name = $1";
        // The first connection may have been cut while it lay idle.
        let expire = async || self.state.database.execute(sql, &[&name]).await;
        if expire().await.is_ok() { Ok(()) } else { expire().await }
    }

    /// Mail stays marked until it is consumed, so a lost answer loses no wake-up.
    pub(super) async fn mailed(&self) -> Result<Vec<(SessionId, SessionId)>, StoreError> {
        let state = &self.state;
        let is_due = state.is_notified.swap(false, Ordering::Relaxed)
            || state.mail.lock().at.is_none_or(|at| at.elapsed() > MAIL_POLL_INTERVAL);
        let Some(name) = self.name().filter(|_| is_due) else { return Ok(Vec::new()) };
        let sql = "SELECT tree, session, mail.id FROM mail JOIN sessions ON sessions.id = session WHERE for_node = $1";
        let read = |row: &_| Ok((session(row, "tree")?, (session(row, "session")?, number(row, "id")?)));
        let found = state.database.select(sql, &[&name], read).await?;
        let poll =
            LastPoll { at: Some(Instant::now()), found: found.iter().map(|(_, mail)| *mail).collect() };
        let known = std::mem::replace(&mut *state.mail.lock(), poll).found;
        let new = found.into_iter().filter(|(_, mail)| !known.contains(mail));
        let recipients: HashSet<_> = new.map(|(tree, (session, _))| (tree, session)).collect();
        Ok(recipients.into_iter().collect())
    }
}

impl State {
    /// Returns the current grant. Once lost it stays lost, even if a renewal turns out to have succeeded.
    fn grant(&self) -> Option<Grant> {
        let mut grant = self.grant.lock();
        if let Some(Grant { requested_at: (instant, wall), is_lost, .. }) = &mut *grant {
            *is_lost |= instant.elapsed().max(wall.elapsed().unwrap_or_default()) >= self.length * 4 / 5;
        }
        *grant
    }

    async fn acquire(&self) -> Result<(), StoreError> {
        let _lock = self.acquiring.lock().await;
        if self.grant().is_none() {
            let name = Uuid::new_v4();
            let requested_at = now();
            let label = self.label.lock().clone().unwrap_or_default();
            let sql = "INSERT INTO nodes (name, label, expires_at) VALUES ($1, $2, clock_timestamp() + make_interval(secs => $3))";
            self.database.execute(sql, &[&name, &label, &self.length.as_secs_f64()]).await?;
            *self.grant.lock() = Some(Grant { name, requested_at, is_lost: false });
        }
        Ok(())
    }

    /// A renewal that panics is reported and started again. If it keeps panicking the lease lapses, which stops the node's
    /// work as any other failure to renew does.
    async fn renew_loop(self: Arc<Self>) {
        loop {
            if self.grant().is_some() || self.label.lock().is_some() {
                let state = Arc::clone(&self);
                let renewal = tokio::spawn(async move { state.renew_while_connected().await });
                match AbortOnDropHandle::new(renewal).await {
                    Ok(Ok(())) => {}
                    Ok(Err(cause)) => tracing::debug!(?cause, "the lease's connection ended"),
                    Err(panic) if panic.is_panic() => {
                        tracing::error!(%panic, "restarting the renewal of the lease")
                    }
                    // The runtime is shutting down.
                    Err(_) => return,
                }
            }
            tokio::time::sleep(self.length / RENEWALS_PER_LEASE / 4).await;
        }
    }

    /// Renews over a dedicated connection, so that no read or write delays a renewal. Notifications arrive on it too.
    async fn renew_while_connected(&self) -> Result<(), BoxError> {
        let limit = self.length / 4;
        let mut connection =
            timeout(limit * 3, self.database.connector().connect(&self.is_notified)).await??;
        let seconds = self.length.as_secs_f64();
        let mut listening = None;
        for round in (0..RENEWALS_PER_CLEANUP).cycle() {
            if self.label.lock().is_some() {
                self.acquire().await?;
            }
            let Some(Grant { name, is_lost: false, .. }) = self.grant() else { break };
            let requested_at = now();
            let is_renewed = !timeout(limit, connection.query(RENEW, &[&name, &seconds])).await??.is_empty();
            if self.grant().is_some()
                && let Some(grant) = self.grant.lock().as_mut().filter(|grant| grant.name == name)
            {
                grant.requested_at = requested_at;
                grant.is_lost |= !is_renewed;
            }
            if listening.replace(name) != Some(name) {
                timeout(limit, connection.listen(name)).await??;
            }
            if round % RENEWALS_PER_STALL_CHECK == 1 {
                timeout(limit, connection.query(TERMINATE_STALLED, &[&APPLICATION_NAME, &(seconds / 2.0)]))
                    .await??;
            }
            if round == 1 {
                for sql in DELETE_EXPIRED {
                    timeout(limit, connection.query(sql, &[])).await??;
                }
            }
            tokio::time::sleep(self.length / RENEWALS_PER_LEASE).await;
        }
        Ok(())
    }
}
