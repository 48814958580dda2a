//! Each step reads the stored conversation, does one thing, and writes it back unless another writer was first.

use std::sync::Arc;
use std::time::Duration;

use broodline::{EndReason, Error, EventKind, Outcome, Row, Spawn, Status};

use super::{Conversation, Order, Thread, Waiting};
use crate::config::QueueMode;
use crate::gateway::Gateway;
use crate::gateway::channels::directives::Content;
use crate::gateway::channels::errands::Next;
use crate::gateway::channels::{Line, Party, SETTING, outbox};
use crate::gateway::commands::Command;
use crate::gateway::engine::Engine;
use crate::gateway::note::Note;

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

struct Step<'a> {
    gateway: &'a Arc<Gateway>,
    engine: &'a Engine,
    line: &'a Line,
    party: &'a Party,
}

impl Step<'_> {
    /// `None` if there may be another to take at once.
    async fn take(&self) -> Result<Option<Next>, Error> {
        let supervisor = &self.engine.supervisor;
        let mut note = Conversation::of(self.party, self.engine).await?;
        let (was, row) = (note.value.thread, self.session(note.value.thread).await?);
        note.value.thread = match &row {
            Some(row) => self.pass_on_answers(row, &note.value).await?,
            None => Thread::None,
        };
        if note.value.thread != was {
            return note.write(supervisor).await.map(|()| None);
        }
        let (waiting, is_busy) =
            (&note.value.waiting, row.as_ref().is_some_and(|row| !row.status.is_settled()));
        let is_urgent = |it: &Waiting| matches!(it.queue, QueueMode::Steer | QueueMode::Interrupt);
        if let Some(order) = note.value.orders.front() {
            self.obey(order, row).await?;
        } else if !is_busy && !waiting.is_empty() {
            self.begin_turn(note).await?;
        } else if let Some((place, row)) =
            waiting.iter().position(is_urgent).zip(row).filter(|(_, row)| !row.is_ending)
        {
            self.cut_in(note, place, row).await?;
        } else {
            return Ok(Some(if is_busy { Next::Within(POLL) } else { Next::Done }));
        }
        Ok(None)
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

    /// A session also goes idle again after a compaction, with the answer that it had. That is no news.
    async fn pass_on_answers(&self, row: &Row, conversation: &Conversation) -> Result<Thread, Error> {
        let (id, session) = (row.spec.id, self.engine.supervisor.handle(row.clone()));
        let mut told = if let Thread::At(_, seq) = conversation.thread { seq } else { 0 };
        let (mut read, mut has_worked) = (told, told == 0);
        while read < row.seq
            && let events = session.log_after(read, 100).await?
            && !events.is_empty()
        {
            for event in events {
                read = event.seq.unwrap_or(read);
                match event.kind {
                    EventKind::Reopened | EventKind::MessageStart => has_worked = true,
                    EventKind::Idle(outcome) | EventKind::Ended(outcome) => {
                        if has_worked && let Some(content) = self.answer(outcome, conversation) {
                            outbox::post(self.gateway, self.party, format!("{id}-{read}"), content).await?;
                        }
                        (told, has_worked) = (read, false);
                    }
                    _ => {}
                }
            }
        }
        Ok(Thread::At(id, told))
    }

    fn answer(&self, outcome: Outcome, conversation: &Conversation) -> Option<Content> {
        match outcome.end_reason {
            EndReason::Complete => Content::read(&outcome.result?, conversation.current.as_deref()),
            EndReason::Error if self.line.is_owner(self.party) => {
                Some(Content::plain(format!("That ended as {outcome}")))
            }
            EndReason::Error => Some(Content::plain("Sorry, that failed.".into())),
            _ => None,
        }
    }

    /// `collect` takes all that waits, and `followup` one message.
    async fn begin_turn(&self, mut note: Note<Conversation>) -> Result<(), Error> {
        let earlier = self.named().await?;
        if let Some(ended) = earlier.as_ref().filter(|row| row.status == Status::Ended) {
            return self.engine.supervisor.handle(ended.clone()).reset().await;
        }
        let (conversation, is_alone) = (&mut note.value, |it: &Waiting| it.queue == QueueMode::Followup);
        let count =
            conversation.waiting.iter().position(is_alone).unwrap_or(conversation.waiting.len()).max(1);
        let taken: Vec<_> = conversation.waiting.drain(..count).collect();
        conversation.thread = match (&earlier, conversation.thread) {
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
            return self.spawn(&mut note, vec![message], Some(&row))?.await.map(drop);
        }
        note.value.current = Some(message.id);
        let session = self.engine.supervisor.handle(row);
        session.steer_with_swap(message.text, note.swap()?).await?;
        self.engine.drive(&session).await
    }

    /// Running a command twice, after a crash, does no harm.
    async fn obey(&self, Order { id, command, dropped }: &Order, row: Option<Row>) -> Result<(), Error> {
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
        loop {
            let mut note = Conversation::of(self.party, self.engine).await?;
            note.value.orders.retain(|order| order.id != *id);
            if let (Command::Model(Some(name)), None) = (command, &session) {
                note.value.model = Some(name.clone());
            }
            match note.write(&self.engine.supervisor).await {
                Err(Error::Conflict) => {}
                written => return written,
            }
        }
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
