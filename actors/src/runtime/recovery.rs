//! Taking over unfinished trees, and hearing of mail from other processes.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::journal::Sequel;
use super::session::Hint;
use super::{Runtime, refused};
use crate::machine::Inbox;
use crate::store::{Query, Refusal, StoreError, Write};
use crate::{Error, Row, SessionId, Spec, Timestamp};

/// How often the store is asked what other processes have written.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(50);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

impl Runtime {
    /// Takes over the trees of these roots.
    pub(crate) async fn adopt(self: &Arc<Self>, roots: Vec<Spec>) -> Vec<Result<(), Error>> {
        let (runtime, count) = (Arc::clone(self), roots.len());
        // A task, because a caller that gave up half way would leave a tree owned and not running.
        let adoption = tokio::spawn(async move {
            let _alone = runtime.adopting.lock().await;
            let claims = join_all(roots.iter().map(|root| runtime.claim(root))).await;
            claims.iter().flatten().flatten().for_each(|row| runtime.restart(row));
            claims.into_iter().map(|claim| claim.map(drop)).collect()
        });
        adoption.await.unwrap_or_else(|error| vec![Err(Error::Internal(error.to_string())); count])
    }

    /// Gives the sessions to restart.
    async fn claim(&self, root: &Spec) -> Result<Vec<Row>, Error> {
        if self.owns(root.id) {
            return Ok(Vec::new());
        }
        // A missing key or agent is no reason to fail stored work: the tree stays as it is.
        let rows = self.sessions_to_restart(root.id).await?;
        let budget = rows.first().ok_or_else(|| refused(Refusal::TooLate, root))?.spec.budget;
        // One that has an outcome and is woken only to see a child out calls no model.
        let is_ending = rows.iter().any(|row| row.is_ending);
        for row in
            rows.into_iter().filter(|row| !(row.is_ending || is_ending && row.progress.outcome.is_some()))
        {
            let spec = match self.with_next_setup(row).await {
                Ok(spec) if spec.damage.is_none() => spec,
                // It will only end, which needs no agent or model.
                Ok(_) | Err(StoreError::Unreadable(_)) => continue,
                Err(error) => return Err(error.into()),
            };
            self.catalog.check(&spec)?;
            if let Some(check) = self.options.fitness.as_ref().filter(|_| spec.parent.is_none()) {
                check(&spec).map_err(Error::Forbidden)?;
            }
        }
        self.want(root.id);
        let claimed = self.submit_from_outside(Write::Claim(root.id), Sequel::Claim(budget)).await?;
        // One that has been deleted meanwhile is as finished as one that has ended.
        claimed.map_err(|refusal| {
            refused(if refusal == Refusal::Unknown { Refusal::TooLate } else { refusal }, root)
        })?;
        self.sessions_to_restart(root.id)
            .await
            .map_err(Error::from)
            .inspect_err(|error| self.halt(error.clone()))
    }

    /// A task or a retry that waits in the inbox may bring another model.
    async fn with_next_setup(&self, Row { mut spec, progress, .. }: Row) -> Result<Spec, StoreError> {
        if spec.stays_open || progress.outcome.is_some() {
            let mut inbox = Inbox::default();
            inbox.read(spec.id, &self.store.inbox(spec.id, 0).await?)?;
            inbox.latest_config().inspect(|config| config.apply_to(&mut spec));
        }
        Ok(spec)
    }

    /// Leaves out what lies below a session that is ending or past its deadline, unless it is ending
    /// too. The kill will wake it on its way down, and until then it must not start any work.
    async fn sessions_to_restart(&self, tree: SessionId) -> Result<Vec<Row>, StoreError> {
        let mut rows = self.store.rows(Query::Unsettled(tree)).await?;
        let (mut doomed, now) = (HashSet::new(), Timestamp::now());
        rows.retain(|row| {
            let is_below_doomed = row.spec.parent.is_some_and(|parent| doomed.contains(&parent));
            if is_below_doomed
                || row.is_ending
                || row.progress.deadline.is_some_and(|deadline| deadline <= now)
            {
                doomed.insert(row.spec.id);
            }
            row.is_ending || !is_below_doomed
        });
        Ok(rows)
    }

    /// One that never started stays out of memory until it has a slot.
    fn restart(&self, row: &Row) {
        if row.seq == 0 && !row.is_ending {
            self.request_slot(&row.spec);
        } else {
            self.deliver(row.spec.tree, row.spec.id, Hint::Wake);
        }
    }

    /// Takes over the wanted trees that have no live owner, and gives those that it cannot run.
    pub(crate) async fn sweep(self: &Arc<Self>) -> Result<Vec<(SessionId, Error)>, StoreError> {
        if self.options.is_node
            || self.is_draining()
            || (!self.options.restores_all && self.wanted.iter().all(|tree| self.owns(*tree)))
        {
            return Ok(Vec::new());
        }
        let orphans = self.store.rows(Query::Orphans).await?.into_iter().map(|row| row.spec);
        let roots: Vec<_> = orphans.filter(|root| self.wants(root.id)).collect();
        let ids: Vec<_> = roots.iter().map(|root| root.id).collect();
        Ok(ids
            .into_iter()
            .zip(self.adopt(roots).await)
            .filter_map(|(id, result)| Some((id, result.err()?)))
            .collect())
    }

    pub(super) async fn keep_sweeping(self: Arc<Self>) {
        if self.options.is_node {
            return self.keep_sharing().await;
        }
        loop {
            let _ = tokio::time::timeout(SWEEP_INTERVAL, self.sweep_now.notified()).await;
            if let Err(error) = self.sweep().await {
                self.note_read_failure(error);
            }
        }
    }

    pub(super) async fn keep_polling(self: Arc<Self>) {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            if !self.trees.is_empty() {
                match self.store.mailed().await {
                    Ok(mailed) => {
                        mailed.into_iter().for_each(|(tree, to)| self.deliver(tree, to, Hint::CheckInbox))
                    }
                    Err(error) => self.note_read_failure(error),
                }
            }
        }
    }

    pub(super) fn note_read_failure(&self, error: StoreError) {
        match error {
            StoreError::Unavailable(cause) | StoreError::Offline(cause) => {
                tracing::debug!(cause, "the store is unavailable")
            }
            StoreError::Unreadable(cause) => tracing::warn!("{cause}"),
            error => self.halt(error.into()),
        }
    }
}
