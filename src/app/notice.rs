//! What an instance reports while it runs, about work that no caller is waiting for.

use std::collections::{HashMap, HashSet};
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use parking_lot::Mutex;

use super::error::Error;
use super::warning::Warning;
use crate::schedule::Report;
use crate::{Event, EventKind, Outcome, Permission, SessionId, Spec};

/// What an instance tells its [listener](super::InstanceBuilder::on_notice).
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Notice<'a> {
    /// Something will not work as the config intends.
    Warning(&'a Warning),
    /// The background work has begun, with so many jobs. Those of other configs are left alone.
    Serving { jobs: usize, other_jobs: usize, has_heartbeat: bool },
    /// A run of a job or of the heartbeat has begun or ended.
    Job(&'a Report),
    /// An adopted root has finished its task, and nobody else is waiting for its answer.
    Finished { root: &'a Spec, outcome: &'a Outcome },
    /// A session waits for approval of the request with this number.
    ApprovalAsked { session: &'a Spec, number: u32, permission: &'a Permission },
    /// A session waits for the user's answer to a question.
    Asked { session: &'a Spec, question: &'a str },
    /// An orphaned tree cannot be adopted now. This is repeated for a tree only if the kind of error changes.
    NotAdopted(&'a Error),
    /// Looking for orphaned trees failed, and will be tried again. A run of failures of one kind is reported once.
    SweepFailed(&'a crate::Error),
}

type Listener = dyn Fn(Notice<'_>) + Send + Sync;

/// Passes notices to an instance's listener, if it has one. Clones share it.
#[derive(Clone, Default)]
pub(super) struct Notifier {
    listener: Option<Arc<Listener>>,
    /// The adopted roots whose outcomes are to be reported.
    pub(super) awaited: Arc<Mutex<HashSet<SessionId>>>,
    /// The kind of error that was last reported for each tree that is still orphaned.
    pub(super) not_adopted: Arc<Mutex<HashMap<SessionId, ErrorKind>>>,
}

/// An error's variant, and that of the supervisor's error inside it.
type ErrorKind = (Discriminant<Error>, Option<Discriminant<crate::Error>>);

impl Notifier {
    pub(super) fn new(listener: impl Fn(Notice<'_>) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Arc::new(listener)), ..Self::default() }
    }

    pub(super) fn send(&self, notice: Notice<'_>) {
        if let Some(listener) = &self.listener {
            listener(notice);
        }
    }

    pub(super) fn send_not_adopted(&self, tree: SessionId, error: &Error) {
        let inner = if let Error::Supervisor(inner) = error { Some(discriminant(inner)) } else { None };
        let kind = (discriminant(error), inner);
        let previous = self.not_adopted.lock().insert(tree, kind);
        if previous != Some(kind) {
            self.send(Notice::NotAdopted(error));
        }
    }

    pub(super) fn on_event(&self, session: &Spec, event: &Event) {
        match &event.kind {
            EventKind::ApprovalAsked { number, permission, .. } => {
                self.send(Notice::ApprovalAsked { session, number: *number, permission });
            }
            EventKind::Asked { question, .. } if session.asks_user() => {
                self.send(Notice::Asked { session, question });
            }
            EventKind::Idle(outcome) | EventKind::Ended(outcome)
                if self.awaited.lock().remove(&session.id) =>
            {
                self.send(Notice::Finished { root: session, outcome });
            }
            _ => {}
        }
    }
}
