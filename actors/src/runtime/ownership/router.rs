//! Delivers hints to the sessions of owned trees, and has a session activated if it is not in memory.

use std::sync::{Arc, OnceLock};

use super::trees::Trees;
use crate::SessionId;
use crate::machine::Mail;
use crate::runtime::directory::Directory;
use crate::runtime::mailbox::Hint;
use crate::runtime::retrying_store::{POLL_INTERVAL, RetryingStore};
use crate::store::Posted;

/// A hint whose session is not in memory.
pub(crate) struct ActivationRequest {
    pub(crate) tree: SessionId,
    pub(crate) session: SessionId,
    pub(crate) hint: Hint,
}

type Activate = Box<dyn Fn(ActivationRequest) + Send + Sync>;

pub(crate) struct Router {
    pub(crate) directory: Directory,
    trees: Arc<Trees>,
    activate: OnceLock<Activate>,
}

impl Router {
    pub(crate) fn new(directory: Directory, trees: Arc<Trees>) -> Self {
        Self { directory, trees, activate: OnceLock::new() }
    }

    /// Sets how activation requests reach the Supervisor actor.
    pub(crate) fn connect(&self, activate: impl Fn(ActivationRequest) + Send + Sync + 'static) {
        let _ = self.activate.set(Box::new(activate));
    }

    pub(crate) fn deliver(&self, tree: SessionId, session: SessionId, hint: Hint) {
        if let Err(hint) = self.directory.cast(session, hint)
            && self.trees.owns(tree)
            && let Some(activate) = self.activate.get()
        {
            activate(ActivationRequest { tree, session, hint });
        }
    }

    /// Tells the recipient of mail that has just been stored, and the ancestors that the store notified.
    pub(crate) fn deliver_mail(&self, tree: SessionId, to: SessionId, posted: &Posted, mail: Arc<Mail>) {
        // A child reads its attachments with its task, and stays out of memory until then.
        if !matches!(*mail, Mail::Attachments(_)) {
            self.deliver(tree, to, Hint::Mail(posted.id, mail));
        }
        for ancestor in &posted.notified {
            self.deliver(tree, *ancestor, Hint::CheckInbox);
        }
    }

    /// Wakes the sessions whose timers are due.
    pub(crate) async fn timer_loop(self: Arc<Self>) {
        self.trees.timers.run(|tree, session| self.deliver(tree, session, Hint::Wake)).await;
    }

    /// Wakes the sessions for which other processes have stored mail.
    pub(crate) async fn mail_poll_loop(self: Arc<Self>, store: Arc<RetryingStore>) {
        loop {
            store.pacer.pause(POLL_INTERVAL).await;
            if self.trees.is_empty() {
                continue;
            }
            match store.mailed().await {
                Ok(recipients) => {
                    for (tree, session) in recipients {
                        self.deliver(tree, session, Hint::CheckInbox);
                    }
                }
                Err(error) => store.report_read_failure(error),
            }
        }
    }
}
