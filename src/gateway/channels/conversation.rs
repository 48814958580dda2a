//! One sender's messages, on their way to a session, and how far its answers have been passed on.

mod claim;
mod news;
mod step;

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(super) use self::step::attend;
use super::{Incoming, Party};
use crate::config::QueueMode;
use crate::gateway::Gateway;
use crate::gateway::commands::Command;
use crate::gateway::engine::Engine;
use crate::gateway::note::{Note, Recent, decode_or_skip, remove_unless, session_exists};
use crate::gateway::refusal::Refusal;
use crate::{Error, SessionId, Supervisor, Timestamp};

const PREFIX: &str = "broodline.conversation/";
const MAX_WAITING: usize = 20;
const MAX_TEXT_BYTES: usize = 100_000;
const MAX_ID_BYTES: usize = 200;

#[derive(Default, Serialize, Deserialize)]
struct Conversation {
    seen: Recent,
    waiting: VecDeque<Waiting>,
    /// They go before any message.
    orders: VecDeque<Order>,
    progress: Progress,
    /// When a process set out to do what cannot be stored with this note: to post news, or to obey an order.
    claimed_at: Option<Timestamp>,
    /// The last message that the session was given.
    current: Option<String>,
    /// What the owner chose before there was a session.
    model: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Waiting {
    id: String,
    text: String,
    queue: QueueMode,
}

/// How far the session has been followed.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Progress {
    thread: Thread,
    /// Whether the session has reached a limit that holds for its whole life.
    is_spent: bool,
    /// The open requests for approval that the sender has been told of.
    announced: Vec<(SessionId, u32)>,
    unread: Option<Unread>,
}

/// Messages that have joined the task under way, and still wait for its next request.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Unread {
    count: usize,
    /// The session's last event before the latest of them.
    after: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Order {
    id: String,
    command: Command,
    /// The messages that waited when it came, and that it did away with.
    dropped: usize,
}

impl Conversation {
    async fn of(party: &Party, engine: &Engine) -> Result<Note<Self>, Error> {
        Note::read(&engine.supervisor, format!("{PREFIX}{}", party.key())).await
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Thread {
    #[default]
    None,
    /// Its session was stored with this, so its id was not yet known.
    Begun,
    /// The answers up to this event are in the outbox, or have been.
    At(SessionId, u64),
}

/// Stores the message. One that was stored before is acknowledged again.
pub(super) async fn take(gateway: Arc<Gateway>, channel: String, message: Incoming) -> Result<(), Refusal> {
    let Incoming { id, sender, text, queue } = message;
    let party = Party { channel, person: sender };
    party.check().map_err(|rule| Refusal::invalid(format!("the sender must be {rule}")))?;
    if text.trim().is_empty() || id.len() > MAX_ID_BYTES {
        return Err(Refusal::invalid(format!(
            "a message needs text, and an id of at most {MAX_ID_BYTES} bytes"
        )));
    } else if text.len() > MAX_TEXT_BYTES {
        return Err(Refusal::too_large(format!("the text is over the limit of {MAX_TEXT_BYTES} bytes")));
    }
    loop {
        let engine = gateway.engine();
        let line =
            engine.lines.get(&party.channel).ok_or_else(|| Refusal::not_found("there is no such channel"))?;
        if line.settings.is_outside && !line.is_owner(&party) {
            return Err(Refusal::forbidden(
                "an outside agent has all the owner's rights, so only `owners` may write to it",
            ));
        }
        let mut note = Conversation::of(&party, &engine).await?;
        if !note.value.seen.insert(&id) {
            return Ok(());
        }
        let (Conversation { waiting, orders, progress: Progress { unread, .. }, .. }, text) =
            (&mut note.value, engine.supervisor.redacted(&text));
        let full = || {
            Refusal::overloaded(format!("this sender has as much waiting as one may: {MAX_WAITING} messages"))
        };
        // The owner can stop a conversation however full it is, or the gateway.
        let _admission = match Command::parse(&text).filter(|_| line.is_owner(&party)) {
            Some(command) if orders.len() < MAX_WAITING => {
                let dropped = if matches!(command, Command::New | Command::Stop) {
                    std::mem::take(waiting).len()
                } else {
                    0
                };
                orders.push_back(Order { id: id.clone(), command, dropped });
                None
            }
            None if waiting.len() + unread.map_or(0, |unread| unread.count) < MAX_WAITING => {
                if let Some(fault) = engine.offer.faults.get(&line.settings.agent) {
                    return Err(Refusal::unavailable(fault));
                }
                gateway.switchboard.outbox.check_room()?;
                waiting.push_back(Waiting {
                    id: id.clone(),
                    text,
                    queue: queue.unwrap_or(line.settings.queue),
                });
                Some(gateway.admit().await?)
            }
            _ => return Err(full()),
        };
        match note.write(&engine.supervisor).await {
            Err(Error::Conflict) => {}
            Err(Error::TooLarge { .. }) => return Err(full()),
            written => {
                attend(&gateway, party);
                return Ok(written?);
            }
        }
    }
}

pub(super) async fn attend_all(gateway: &Arc<Gateway>) -> Result<(), Error> {
    let supervisor = &gateway.engine().supervisor;
    for (name, body) in supervisor.notes(PREFIX).await? {
        let Some(Conversation { waiting, orders, progress, .. }) = decode_or_skip(&name, &body) else {
            continue;
        };
        let is_heard_out = match progress.thread {
            Thread::At(id, seq) => {
                supervisor.row(id).await.is_ok_and(|row| row.status.is_settled() && row.seq <= seq)
            }
            other => other == Thread::None,
        };
        let party = Party::from_key(&name[PREFIX.len()..])
            .filter(|_| !is_heard_out || waiting.len() + orders.len() > 0);
        party.into_iter().for_each(|party| attend(gateway, party));
    }
    Ok(())
}

/// A conversation is over once its session has been deleted and nothing waits in it.
pub(super) async fn remove_unused(supervisor: &Supervisor) -> Result<(), Error> {
    remove_unless(supervisor, PREFIX, async |_, conversation: Conversation| {
        match conversation.progress.thread {
            Thread::At(session, _) if conversation.waiting.is_empty() && conversation.orders.is_empty() => {
                session_exists(supervisor, session).await
            }
            _ => Ok(true),
        }
    })
    .await
}
