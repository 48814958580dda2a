//! Messages that are stored until their channel has taken them. Each person's go out in order.
//!
//! Every node delivers from the one outbox, so a node claims a message before it sends it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::directives::Content;
use super::errands::{Errands, Next};
use super::{Outgoing, Party};
use crate::gateway::Gateway;
use crate::gateway::note::{decode_or_skip, encode, remove_unless};
use crate::gateway::refusal::Refusal;
use crate::{BoxError, Error, NoteSwap, Supervisor, Timestamp};

const PREFIX: &str = "broodline.outbox/";
const MAX_BACKLOG: usize = 10_000;
const MAX_SENDS_AT_ONCE: usize = 32;
/// A note holds 4 MiB, and JSON may take six bytes for one.
const MAX_TEXT_BYTES: usize = 500_000;
/// Longer than a channel may take over a message.
const CLAIM: Duration = Duration::from_secs(30);
/// How soon it is seen that another node has delivered what it claimed.
const POLL: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Parcel {
    #[serde(flatten)]
    message: Outgoing,
    claimed_at: Option<Timestamp>,
}

pub(super) struct Outbox {
    deliveries: Errands<Party>,
    sends: Semaphore,
    backlog: AtomicUsize,
    last_number: AtomicU64,
}

impl Default for Outbox {
    fn default() -> Self {
        Self {
            deliveries: Errands::default(),
            sends: Semaphore::new(MAX_SENDS_AT_ONCE),
            backlog: 0.into(),
            last_number: 0.into(),
        }
    }
}

impl Outbox {
    pub(super) fn backlog(&self) -> usize {
        self.backlog.load(Ordering::Relaxed)
    }

    /// For what would add to it. Answers to what was accepted always fit.
    pub(super) fn check_room(&self) -> Result<(), Refusal> {
        let full = || {
            Refusal::overloaded(format!(
                "the outbox holds {MAX_BACKLOG} messages that have not been delivered"
            ))
        };
        (self.backlog() < MAX_BACKLOG).then_some(()).ok_or_else(full)
    }

    /// Rises with the clock, so that it goes on rising after a restart.
    fn next_number(&self) -> u64 {
        self.last_number.fetch_max(Timestamp::now().as_millis() * 1000, Ordering::Relaxed);
        self.last_number.fetch_add(1, Ordering::Relaxed)
    }
}

/// A message that is posted again, after a crash, has the id that it had.
pub(super) async fn post(
    gateway: &Arc<Gateway>,
    party: &Party,
    id: String,
    mut content: Content,
) -> Result<(), Error> {
    if content.text.len() > MAX_TEXT_BYTES {
        content.text.truncate(content.text.floor_char_boundary(MAX_TEXT_BYTES));
        content.text += "\n[Cut: the rest is in the transcript.]";
    }
    let outbox = &gateway.switchboard.outbox;
    let name = format!("{PREFIX}{} {:020} {id}", party.key(), outbox.next_number());
    let message = Outgoing { id, channel: party.channel.clone(), to: party.person.clone(), content };
    let body = encode(&Parcel { message, claimed_at: None })?;
    gateway.engine().supervisor.swap_note(NoteSwap::new(name, None, Some(body))).await?;
    outbox.backlog.fetch_add(1, Ordering::Relaxed);
    deliver(gateway, party.clone());
    Ok(())
}

pub(super) async fn deliver_all(gateway: &Arc<Gateway>) -> Result<(), Error> {
    let stored = gateway.engine().supervisor.notes(PREFIX).await?;
    gateway.switchboard.outbox.backlog.store(stored.len(), Ordering::Relaxed);
    for (name, body) in stored {
        if let Some(Parcel { message, .. }) = decode_or_skip(&name, &body) {
            deliver(gateway, Party { channel: message.channel, person: message.to });
        }
    }
    Ok(())
}

pub(super) async fn remove_unreadable(supervisor: &Supervisor) -> Result<(), Error> {
    remove_unless(supervisor, PREFIX, async |_, _: Parcel| Ok(true)).await
}

fn deliver(gateway: &Arc<Gateway>, party: Party) {
    let shared = Arc::clone(gateway);
    gateway.switchboard.outbox.deliveries.nudge(party, move |party| {
        let gateway = Arc::clone(&shared);
        async move {
            match send_stored(&gateway, &party).await {
                Err(cause) if !gateway.closed.is_cancelled() => {
                    tracing::warn!(channel = party.channel, %cause, "a message is not delivered yet");
                    Next::Retry
                }
                sent => sent.unwrap_or(Next::Done),
            }
        }
    });
}

/// What is for a channel that the config no longer has stays stored.
async fn send_stored(gateway: &Gateway, party: &Party) -> Result<Next, BoxError> {
    let outbox = &gateway.switchboard.outbox;
    for (name, body) in gateway.engine().supervisor.notes(&format!("{PREFIX}{}", party.key())).await? {
        let (_turn, engine) = (outbox.sends.acquire().await?, gateway.engine());
        let Some(line) = engine.lines.get(&party.channel) else { break };
        let swap = |old: &str, new: Option<&str>| {
            let swap = NoteSwap::new(&name, Some(old.into()), new.map(Into::into));
            async move { gateway.engine().supervisor.swap_note(swap).await }
        };
        let Some(mut parcel) = decode_or_skip::<Parcel>(&name, &body) else { continue };
        let mut held = body.clone();
        // A lone gateway makes no claim, which would only hold the message up after a crash.
        if engine.is_node() {
            let now = Timestamp::now();
            // A claim far in the future was made before the clock was set back.
            let is_taken = parcel
                .claimed_at
                .replace(now)
                .is_some_and(|at| now.since(at) < CLAIM && at.since(now) < CLAIM);
            held = encode(&parcel)?;
            if is_taken || !swap(&body, Some(&held)).await? {
                return Ok(Next::Within(POLL));
            }
        }
        if let Err(cause) = line.channel.send(&parcel.message).await {
            if held != body {
                swap(&held, Some(&body)).await?;
            }
            return Err(cause.into());
        }
        if swap(&held, None).await? {
            let _ = outbox
                .backlog
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |count| count.checked_sub(1));
        }
    }
    Ok(Next::Done)
}
