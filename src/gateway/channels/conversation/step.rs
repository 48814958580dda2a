//! Each step reads the stored conversation, does one thing, and writes it back unless another writer was first.

use std::sync::Arc;
use std::time::Duration;

use super::news::News;
use super::{Conversation, Order, Progress, Thread, Unread, Waiting};
use crate::config::QueueMode;
use crate::gateway::Gateway;
use crate::gateway::channels::directives::Content;
use crate::gateway::channels::errands::Next;
use crate::gateway::channels::{Line, Party, SETTING, outbox};
use crate::gateway::commands::Command;
use crate::gateway::engine::Engine;
use crate::gateway::note::Note;
use crate::{Error, EventKind, Row, Spawn, Status};

/// How soon it is seen that a session which another process runs has answered.
const POLL: Duration = Duration::from_secs(2);
/// How soon a step that failed is tried again.
const PAUSE: Duration = Duration::from_secs(10);

pub(in crate::gateway::channels) fn attend(gateway: &Arc<Gateway>, party: Party) {
    let shared = Arc::clone(gateway);
    gateway.switchboard.conversations.nudge(party, move |party| {
        let gateway = Arc::clone(&shared);
        async move {
            loop {
                let engine = gateway.engine();
                let Some(line) = engine.lines.get(&party.channel) else { return Next::Done };
                match (Step { gateway: &gateway, engine: &engine, line, party: &party }).take().await {
                    Ok(Some(next)) => return next,
                    Ok(None) | Err(Error::Conflict) => {}
                    Err(Error::ShutDown) if gateway.has_replaced(&engine) => {}
                    Err(Error::ShutDown) => return Next::Done,
                    Err(error) => {
                        tracing::warn!(channel = party.channel, %error, "a conversation is held up");
                        return Next::Within(PAUSE);
                    }
                }
            }
        }
    });
}

pub(super) struct Step<'a> {
    pub(super) gateway: &'a Arc<Gateway>,
    pub(super) engine: &'a Engine,
    pub(super) line: &'a Line,
    pub(super) party: &'a Party,
}

impl Step<'_> {
    /// `None` if there may be another to take at once.
    async fn take(&self) -> Result<Option<Next>, Error> {
        let supervisor = &self.engine.supervisor;
        let mut note = Conversation::of(self.party, self.engine).await?;
        if note.value.is_claimed() {
            return Ok(Some(Next::Within(POLL)));
        }
        let row = self.session(note.value.progress.thread).await?;
        let (progress, news) = self.catch_up(row.as_ref(), &note.value).await?;
        if !news.is_empty() {
            let claim = self.claim(note).await?;
            for (id, content) in news {
                outbox::post(self.gateway, self.party, id, content).await?;
            }
            return self.release(claim, |it| it.progress = progress.clone()).await.map(|()| None);
        } else if progress != note.value.progress {
            note.value.progress = progress;
            return note.write(supervisor).await.map(|()| None);
        }
        let (waiting, is_busy) =
            (&note.value.waiting, row.as_ref().is_some_and(|row| !row.status.is_settled()));
        let is_urgent = |it: &Waiting| matches!(it.queue, QueueMode::Steer | QueueMode::Interrupt);
        if let Some(order) = note.value.orders.front().cloned() {
            self.obey(note, order, row).await?;
        } else if !is_busy && !waiting.is_empty() {
            self.begin_turn(note).await?;
        } else if let Some((place, row)) =
            waiting.iter().position(is_urgent).zip(row).filter(|(_, row)| self.may_cut_in(row))
        {
            self.cut_in(note, place, row).await?;
        } else {
            return Ok(Some(if is_busy { Next::Within(POLL) } else { Next::Done }));
        }
        Ok(None)
    }

    /// What the session has done since the conversation was written.
    async fn catch_up(
        &self,
        row: Option<&Row>,
        conversation: &Conversation,
    ) -> Result<(Progress, News), Error> {
        let Some(row) = row else { return Ok(Default::default()) };
        let mut progress = conversation.progress.clone();
        let mut news = self.answers(row, &mut progress, conversation.current.as_deref()).await?;
        if row.status.is_settled() {
            return Ok((Progress { unread: None, ..progress }, news));
        }
        news.extend(self.requests(row, &mut progress).await?);
        if let Some(Unread { after, .. }) = progress.unread {
            let log = self.engine.supervisor.handle(row.clone()).log_after(after, usize::MAX).await?;
            let is_read = log.iter().any(|event| {
                matches!(event.kind, EventKind::Received { receipt: Some(_), .. } | EventKind::Cleared { .. })
            });
            progress.unread = progress.unread.filter(|_| !is_read);
        }
        Ok((progress, news))
    }

    /// The owner may have given a guest's session a task, with the owner's tools.
    fn may_cut_in(&self, row: &Row) -> bool {
        !row.is_ending && (row.spec.is_guest || self.line.is_owner(self.party))
    }

    async fn named(&self) -> Result<Option<Row>, Error> {
        self.engine.supervisor.named(&self.line.settings.agent, &self.party.session_name()).await
    }

    async fn session(&self, thread: Thread) -> Result<Option<Row>, Error> {
        match thread {
            Thread::None => Ok(None),
            Thread::Begun => self.named().await,
            Thread::At(id, _) => match self.engine.supervisor.row(id).await {
                Err(Error::UnknownTarget { .. }) => Ok(None),
                row => row.map(Some),
            },
        }
    }

    /// `collect` takes all that waits, and `followup` one message.
    async fn begin_turn(&self, mut note: Note<Conversation>) -> Result<(), Error> {
        let earlier = self.named().await?;
        let Progress { is_spent, thread, .. } = note.value.progress;
        let is_over = |row: &&Row| {
            row.status == Status::Ended || (is_spent && thread == Thread::At(row.spec.id, row.seq))
        };
        if let Some(over) = earlier.as_ref().filter(is_over) {
            return self.engine.supervisor.handle(over.clone()).reset().await;
        }
        note.value.progress.is_spent = false;
        let (conversation, is_alone) = (&mut note.value, |it: &Waiting| it.queue == QueueMode::Followup);
        let count =
            conversation.waiting.iter().position(is_alone).unwrap_or(conversation.waiting.len()).max(1);
        let taken: Vec<_> = conversation.waiting.drain(..count).collect();
        conversation.progress.thread = match (&earlier, thread) {
            (Some(row), thread @ Thread::At(id, _)) if id == row.spec.id => thread,
            (Some(row), _) => Thread::At(row.spec.id, row.seq),
            (None, _) => Thread::Begun,
        };
        let model = conversation.model.take();
        let spawn = model.iter().fold(self.spawn(&mut note, taken, earlier.as_ref())?, Spawn::model);
        match spawn.await {
            Err(error @ Error::UnusableModel { .. }) if model.is_some() => self.forget_model(error).await,
            root => root.map(|root| self.gateway.board.touch(root.id())),
        }
    }

    async fn forget_model(&self, error: Error) -> Result<(), Error> {
        let mut note = Conversation::of(self.party, self.engine).await?;
        note.value.model = None;
        let text = format!("I go on with the usual model, since I {error}");
        self.reply(note.value.waiting.front().map_or("", |it| &it.id), text).await?;
        note.write(&self.engine.supervisor).await
    }

    fn spawn(
        &self,
        note: &mut Note<Conversation>,
        taken: Vec<Waiting>,
        earlier: Option<&Row>,
    ) -> Result<Spawn, Error> {
        note.value.current = taken.last().map(|it| it.id.clone());
        let task = taken.into_iter().map(|it| it.text).collect::<Vec<_>>().join("\n\n");
        let spawn =
            self.engine.spawn(&self.line.settings.agent, &task, earlier).session(self.party.session_name());
        let spawn =
            spawn.channel(&self.party.channel).setting(SETTING, self.party.key()).with_swap(note.swap()?);
        Ok(if self.line.is_owner(self.party) { spawn } else { spawn.guest() })
    }

    /// `steer` joins the task under way at its next request, and `interrupt` aborts its calls.
    async fn cut_in(&self, mut note: Note<Conversation>, place: usize, row: Row) -> Result<(), Error> {
        let Some(message) = note.value.waiting.remove(place) else { return Ok(()) };
        if message.queue == QueueMode::Steer && row.spec.agent == self.line.settings.agent {
            let count = note.value.progress.unread.map_or(0, |unread| unread.count) + 1;
            note.value.progress.unread = Some(Unread { count, after: row.seq });
            return self.spawn(&mut note, vec![message], Some(&row))?.await.map(drop);
        }
        note.value.current = Some(message.id);
        let session = self.engine.supervisor.handle(row);
        session.steer_with_swap(message.text, note.swap()?).await?;
        self.engine.drive(&session).await
    }

    /// Running a command twice, after a crash, does no harm.
    async fn obey(&self, note: Note<Conversation>, order: Order, row: Option<Row>) -> Result<(), Error> {
        let (claim, Order { id, command, dropped }) = (self.claim(note).await?, &order);
        let session =
            row.filter(|row| row.status != Status::Ended).map(|row| self.engine.supervisor.handle(row));
        let mut reply = match (command, &session) {
            (_, Some(session)) => command
                .run(self.engine, session)
                .await
                .unwrap_or_else(|refusal| format!("Refused: {refusal}")),
            (Command::Model(Some(name)), None) => {
                format!("The next message begins a conversation with {name}.")
            }
            (_, None) => "There is no conversation yet; the next message begins one.".into(),
        };
        if *dropped > 0 {
            reply += &format!(" {dropped} waiting message(s) were dropped.");
        }
        self.reply(id, reply).await?;
        let record = |conversation: &mut Conversation| {
            conversation.orders.retain(|order| order.id != *id);
            if let (Command::Model(Some(name)), None) = (command, &session) {
                conversation.model = Some(name.clone());
            }
        };
        self.release(claim, record).await
    }

    async fn reply(&self, to: &str, text: String) -> Result<(), Error> {
        let id =
            uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_OID, format!("{} {to}", self.party.key()).as_bytes());
        outbox::post(
            self.gateway,
            self.party,
            id.to_string(),
            Content { reply_to: Some(to.into()), ..Content::plain(text) },
        )
        .await
    }
}
