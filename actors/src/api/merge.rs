//! Puts the work of a session that has finished through the merge queue.

use futures_util::future::BoxFuture;

use super::handle::Handle;
use crate::{Error, EventKind, MergeInto};

/// A finished session's change about to be queued, from [`Handle::merge`]. Await it.
#[derive(Debug)]
#[must_use = "nothing is merged until this is awaited"]
pub struct Merge {
    handle: Handle,
    into: MergeInto,
    check: Option<String>,
}

impl Handle {
    /// Queues the change in the worktree that the session kept. No model is called unless the change is returned to it.
    ///
    /// This resolves once the change has its place in the queue, or the attempt is over. [`wait`](Self::wait) then gives
    /// an outcome that says what [landed](crate::Outcome::landed).
    pub fn merge(&self, into: MergeInto) -> Merge {
        Merge { handle: self.clone(), into, check: None }
    }
}

impl Merge {
    /// Holds the merged result to this command, in place of the session's own check.
    pub fn check(self, command: impl Into<String>) -> Self {
        Self { check: Some(command.into()), ..self }
    }
}

impl IntoFuture for Merge {
    type Output = Result<(), Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let Self { handle, into, check } = self;
            let runtime = handle.runtime();
            let before = handle.last_seq().await?;
            runtime.mail.merge(handle.row().await?, into, check).await?;
            runtime.recovery.run_if_unowned(handle.spec.tree).await?;
            let mut events = handle.events(before).stored_only();
            while let Some(event) = events.next().await? {
                let is_placed =
                    matches!(event.kind, EventKind::MergeQueued { .. } | EventKind::MergeReturned { .. });
                if is_placed && event.session == handle.id() {
                    break;
                }
            }
            Ok(())
        })
    }
}
