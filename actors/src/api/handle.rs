use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio_util::task::AbortOnDropHandle;

use crate::machine::{Inbox, Mail, Record};
use crate::runtime::{Desk, Runtime, Vigil};
use crate::store::{MailKind, Query, Scope, Write};
use crate::{
    EndReason, Error, Event, EventKind, Events, HookContext, Outcome, PromptPart, Receipt, Retry, Row,
    SessionId, Spec, Status, Supervisor,
};

/// How often a waiter checks that its tree has not changed hands.
const OWNERSHIP_CHECK: Duration = Duration::from_secs(1);

/// A session, whichever process runs it. Dropping a handle stops nothing.
#[derive(Clone)]
pub struct Handle {
    pub(super) supervisor: Supervisor,
    pub(super) spec: Arc<Spec>,
    /// Of the worker that spawned it, if that is who holds this.
    pub(super) desk: Option<Arc<Desk>>,
}

impl Handle {
    pub(super) fn new(supervisor: Supervisor, spec: Spec) -> Self {
        Self { supervisor, spec: Arc::new(spec), desk: None }
    }

    pub(super) fn runtime(&self) -> &Arc<Runtime> {
        self.supervisor.runtime()
    }

    /// For use inside [`without_slot`](Self::without_slot).
    pub(super) fn apart(&self) -> Self {
        Self { desk: None, ..self.clone() }
    }

    /// The session's id.
    pub fn id(&self) -> SessionId {
        self.spec.id
    }

    /// Its row, as it stands now.
    pub async fn row(&self) -> Result<Row, Error> {
        self.runtime().row(self.id()).await
    }

    /// Whether this supervisor is running its tree just now.
    pub fn is_local(&self) -> bool {
        self.runtime().owns(self.spec.tree)
    }

    /// Aborts its calls in flight, clears the messages that it has not yet read, and gives it this
    /// instruction, with its history kept. Once this returns, it starts no more of the old work.
    pub async fn steer(&self, instruction: impl Into<String>) -> Result<Receipt, Error> {
        self.tell(Mail::Steer { text: instruction.into() }).await
    }

    /// Adds a message to its next request, aborting nothing. An idle session takes it as a new task.
    pub async fn send(&self, message: impl Into<String>) -> Result<Receipt, Error> {
        self.tell(Mail::message(message)).await
    }

    /// What it has asked, if it waits for an answer and none is on its way.
    pub async fn question(&self) -> Result<Option<String>, Error> {
        let mut inbox = Inbox::default();
        inbox.read(self.id(), &self.runtime().store.inbox(self.id(), 0).await?)?;
        let is_settled =
            [MailKind::Message, MailKind::Steer, MailKind::Kill].into_iter().any(|kind| inbox.has(kind));
        Ok(self.row().await?.progress.question.filter(|_| !is_settled))
    }

    /// Waits until it has an open [question](Self::question), or gives `None` once it has settled.
    pub async fn next_question(&self) -> Result<Option<String>, Error> {
        let handle = self.apart();
        self.without_slot(async move {
            let mut events = handle.events(handle.row().await?.seq).stored_only();
            let mut question = handle.question().await?;
            while question.is_none()
                && let Some(event) = events.next().await?
            {
                if event.session == handle.id() && matches!(event.kind, EventKind::Asked { .. }) {
                    question = handle.question().await?;
                }
            }
            Ok(question)
        })
        .await
    }

    /// Answers its [question](Self::question).
    pub async fn answer(&self, answer: impl Into<String>) -> Result<Receipt, Error> {
        if self.question().await?.is_none() {
            return Err(Error::Invalid(format!("{} is not waiting for an answer", self.spec.key)));
        }
        self.tell(Mail::Answer { text: answer.into() }).await
    }

    async fn tell(&self, mail: Mail) -> Result<Receipt, Error> {
        Ok(self.receipt(self.runtime().post(&self.spec, mail).await?))
    }

    /// Its receipt of this number.
    pub fn receipt(&self, id: u64) -> Receipt {
        Receipt { handle: self.clone(), id }
    }

    /// Ends it and all its descendants. This returns once the kill is stored; [`wait`](Self::wait)
    /// returns once they are gone.
    pub async fn kill(&self) -> Result<(), Error> {
        self.tell(Mail::Kill(EndReason::Killed)).await.map(drop)
    }

    /// Ends its task as killed, with its descendants, and clears what it has not yet read. A
    /// [named session](crate::Spawn::session) stays open for its next task; for any other this is a kill.
    pub async fn stop(&self) -> Result<(), Error> {
        match self.spec.stays_open {
            true if self.row().await?.status == Status::Idle => Ok(()),
            true => self.tell(Mail::Stop).await.map(drop),
            false => self.kill().await,
        }
    }

    /// Has it use this model from its next call on, aborting nothing.
    pub async fn switch_model(&self, name: impl Into<String>) -> Result<(), Error> {
        self.runtime().switch_model(self.row().await?.spec, name.into()).await.map(drop)
    }

    /// Continues it after its end, with its history kept and its time and turns renewed. Ancestors that have
    /// ended are reopened to hear how that goes.
    pub fn retry(&self) -> Retry {
        Retry::new(self.clone())
    }

    /// Ends it and its descendants as [`EndReason::SessionReset`], and returns once they have ended. Its log
    /// stays, and a root's name or key is free for a fresh session.
    pub async fn reset(&self) -> Result<(), Error> {
        match (self.end_as(EndReason::SessionReset).await?, self.spec.parent) {
            (_, None) => self.free_key().await,
            (true, Some(_)) => Ok(()),
            (false, Some(_)) => Err(Error::TooLate { key: self.spec.key.clone() }),
        }
    }

    pub(super) async fn free_key(&self) -> Result<(), Error> {
        let mut spec = self.row().await?.spec;
        spec.key = Spec::key_of(&spec.agent, spec.id);
        self.runtime().tidy(&self.spec, Write::Rekey(Box::new(spec))).await
    }

    /// Ends it and its descendants as [`EndReason::SessionDelete`], unless they have ended, and removes them
    /// from the store. What they spent still counts against their ancestors' budgets.
    pub async fn delete(&self) -> Result<(), Error> {
        self.end_as(EndReason::SessionDelete).await?;
        match self.runtime().tidy(&self.spec, Write::Delete(self.id())).await {
            Err(Error::UnknownTarget { .. }) => Ok(()),
            deleted => deleted,
        }
    }

    /// Waits until it has ended, and says whether that was for this reason.
    async fn end_as(&self, reason: EndReason) -> Result<bool, Error> {
        let is_in_time = match self.tell(Mail::Kill(reason)).await {
            Err(Error::TooLate { .. }) => false,
            told => told.map(|_| true)?,
        };
        if !self.row().await.is_ok_and(|row| row.status.is_settled()) {
            self.runtime().drive(self.spec.tree).await?;
            self.wait().await?;
        }
        Ok(is_in_time)
    }

    /// Has it compact its history before its next request, or now if it is idle.
    pub async fn compact(&self) -> Result<(), Error> {
        self.tell(Mail::Compact).await.map(drop)
    }

    /// Waits until it has ended or is idle. A worker that waits for its child holds no slot.
    pub async fn wait(&self) -> Result<Outcome, Error> {
        let handle = self.clone();
        self.without_slot(async move { handle.outcome().await }).await
    }

    /// Waits for a complete result, and reads it as JSON: a worker's output, or an answer that has a schema.
    pub async fn output<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_str(&self.text().await?).map_err(|error| {
            Error::Invalid(format!("the result is not a {}: {error}", std::any::type_name::<T>()))
        })
    }

    /// Waits for a complete result, and gives it as it is.
    pub async fn text(&self) -> Result<String, Error> {
        match self.wait().await? {
            outcome if outcome.is_complete() => Ok(outcome.result.unwrap_or_default()),
            outcome => Err(Error::Incomplete { session: self.id(), outcome: Box::new(outcome) }),
        }
    }

    /// For a worker the wait is a task apart, so that only its end wakes the function.
    pub(super) async fn without_slot<T: Send + 'static>(
        &self,
        wait: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let Some(desk) = &self.desk else { return wait.await };
        let _waiting = desk.waiting();
        AbortOnDropHandle::new(tokio::spawn(wait))
            .await
            .map_err(|error| Error::Internal(error.to_string()))?
    }

    async fn outcome(&self) -> Result<Outcome, Error> {
        let runtime = self.runtime();
        let mut settled = runtime.settled.subscribe(self.id());
        let (mut has_stopped, mut heard, mut vigil) = (false, None::<Arc<Outcome>>, Vigil::default());
        loop {
            let Some(row) = runtime.store.rows(Query::Id(self.id())).await?.pop() else {
                let deleted = || Outcome::new(EndReason::SessionDelete, None, None);
                return Ok(heard.map_or_else(deleted, Arc::unwrap_or_clone));
            };
            if row.status == Status::Ended && !runtime.owns(row.spec.id) {
                runtime.want_no_more(row.spec.id);
            }
            match row.progress.outcome.filter(|_| row.status.is_settled()) {
                Some(outcome) => return Ok(outcome),
                None if has_stopped => return Err(runtime.why_stopped()),
                None => {}
            }
            tokio::select! {
                outcome = settled.receiver.recv() => heard = outcome.ok(),
                () = self.due_to_poll(&mut vigil) => {}
                () = runtime.stopped() => has_stopped = true,
            }
        }
    }

    /// Resolves when the store may hold news that this process was not told of, because the tree
    /// is another's.
    pub(super) async fn due_to_poll(&self, vigil: &mut Vigil) {
        let runtime = self.runtime();
        if !runtime.owns(self.spec.tree) {
            return runtime.news_of(self.spec.tree, vigil).await;
        }
        *vigil = Vigil::default();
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

    /// The number of the last stored event of its tree. Give it to [`events`](Self::events) to follow from now on.
    pub async fn last_seq(&self) -> Result<u64, Error> {
        Ok(self.runtime().store.last_seq(self.spec.tree).await?)
    }

    /// Its own stored events so far.
    pub async fn log(&self) -> Result<Vec<Event>, Error> {
        self.log_after(0, usize::MAX).await
    }

    /// Those numbered above `after`, of at most so many of its steps. A step has one event or more.
    pub async fn log_after(&self, after: u64, steps: usize) -> Result<Vec<Event>, Error> {
        let mut events = Vec::new();
        for entry in self.runtime().store.log(Scope::Session(self.id()), after, steps).await? {
            events.extend(Record::events(&Record::decode(&entry)?, entry.session, entry.seq, entry.at));
        }
        events.retain(|event| event.seq > Some(after));
        Ok(events)
    }

    /// What its tool calls have [remembered](crate::ToolContext::remember), with the last value under each name.
    pub async fn remembered(&self) -> Result<BTreeMap<String, String>, Error> {
        let mut remembered = BTreeMap::new();
        for entry in self.runtime().store.log(Scope::Session(self.id()), 0, usize::MAX).await? {
            for record in Record::decode(&entry)? {
                if let Record::ToolEnded { memos, .. } = record {
                    remembered.extend(memos);
                }
            }
        }
        Ok(remembered)
    }

    /// What hooks added to its prompt when its latest task began.
    pub async fn prompt_parts(&self) -> Result<Vec<PromptPart>, Error> {
        Ok(self.runtime().parts(&self.row().await?.spec).await?)
    }

    /// What hooks would add to a root's prompt if its first task began now. It calls their guards, and stores nothing.
    pub async fn fresh_prompt_parts(&self) -> Result<Vec<PromptPart>, Error> {
        let hooks =
            HookContext { runtime: Arc::clone(self.runtime()), spec: Arc::clone(&self.spec), site: None };
        let briefed = hooks.gather(self.spec.task.clone(), Vec::new()).await;
        Ok(briefed.map_err(Error::Forbidden)?.parts)
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("key", &self.spec.key).finish_non_exhaustive()
    }
}
