use std::sync::Arc;
use std::time::Duration;

use crate::machine::{Mail, Record};
use crate::runtime::{POLL_INTERVAL, Runtime};
use crate::store::{Query, Scope};
use crate::{Error, Event, Events, Outcome, Row, SessionId, Spec, Supervisor};

/// How often a waiter checks that its tree has not changed hands.
const OWNERSHIP_CHECK: Duration = Duration::from_secs(1);

/// A session, whichever process runs it. Dropping a handle stops nothing.
#[derive(Clone, Debug)]
pub struct Handle {
    supervisor: Supervisor,
    pub(super) spec: Arc<Spec>,
}

impl Handle {
    pub(super) fn new(supervisor: Supervisor, spec: Spec) -> Self {
        Self { supervisor, spec: Arc::new(spec) }
    }

    pub(super) fn runtime(&self) -> &Runtime {
        self.supervisor.runtime()
    }

    /// The session's id.
    pub fn id(&self) -> SessionId {
        self.spec.id
    }

    /// Its row, as it stands now.
    pub async fn row(&self) -> Result<Row, Error> {
        self.runtime().row(self.id()).await
    }

    /// Aborts its calls in flight, clears the messages that it has not yet read, and gives it this
    /// instruction, with its history kept. Once this returns, it starts no more of the old work.
    pub async fn steer(&self, instruction: impl Into<String>) -> Result<(), Error> {
        self.runtime().post(&self.spec, Mail::Steer { text: instruction.into() }).await
    }

    /// Adds a message to its next request, aborting nothing. An idle session takes it as a new task.
    pub async fn send(&self, message: impl Into<String>) -> Result<(), Error> {
        self.runtime()
            .post(&self.spec, Mail::Message { text: message.into(), setup: None, images: Vec::new() })
            .await
    }

    /// Ends it and all its descendants. This returns once the kill is stored; [`wait`](Self::wait)
    /// returns once they are gone.
    pub async fn kill(&self) -> Result<(), Error> {
        self.runtime().post(&self.spec, Mail::Kill).await
    }

    /// Has it compact its history before its next request, or now if it is idle.
    pub async fn compact(&self) -> Result<(), Error> {
        self.runtime().post(&self.spec, Mail::Compact).await
    }

    /// Waits until it has ended or is idle.
    pub async fn wait(&self) -> Result<Outcome, Error> {
        let runtime = self.runtime();
        let mut settled = runtime.settled.subscribe(self.id());
        let mut has_stopped = false;
        loop {
            let row = self.row().await?;
            match row.progress.outcome.filter(|_| row.status.is_settled()) {
                Some(outcome) => return Ok(outcome),
                None if has_stopped => return Err(runtime.why_stopped()),
                None => {}
            }
            tokio::select! {
                _ = settled.receiver.recv() => {}
                () = self.due_to_poll() => {}
                () = runtime.stopped() => has_stopped = true,
            }
        }
    }

    /// Resolves when the store may hold news that this process was not told of, because the tree
    /// is another's.
    pub(super) async fn due_to_poll(&self) {
        let runtime = self.runtime();
        if !runtime.owns(self.spec.tree) {
            return tokio::time::sleep(POLL_INTERVAL).await;
        }
        while runtime.owns(self.spec.tree) {
            tokio::time::sleep(OWNERSHIP_CHECK).await;
        }
    }

    /// Its children, in the order of spawning.
    pub async fn children(&self) -> Result<Vec<Row>, Error> {
        Ok(self.runtime().store.rows(Query::Children(self.id())).await?)
    }

    /// Its children, their children and so on, parents first.
    pub async fn descendants(&self) -> Result<Vec<Row>, Error> {
        Ok(self.runtime().store.rows(Query::Descendants(self.id())).await?)
    }

    /// Follows it and its descendants, from the first event numbered above `after`, until it has
    /// ended or is idle. Pass 0 for everything.
    pub fn events(&self, after: u64) -> Events {
        Events::new(self.clone(), after)
    }

    /// Its own stored events so far.
    pub async fn log(&self) -> Result<Vec<Event>, Error> {
        let mut events = Vec::new();
        for entry in self.runtime().store.log(Scope::Session(self.id()), 0, usize::MAX).await? {
            events.extend(Record::events(&Record::decode(&entry)?, entry.session, entry.seq, entry.at));
        }
        Ok(events)
    }
}
