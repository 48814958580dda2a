//! Polls a channel for messages, from a cursor that is kept in the store.
//!
//! The cursor is stored after the messages, so a crash between the two loses none. They are fetched again, and the
//! inbox drops them as repeats.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::channel::{ChannelError, IncomingMessage, Polled};
use super::inbox::{Inbox, Origin};
use super::keyed_tasks::Backoff;
use super::registry::ConfiguredChannel;
use crate::gateway::notes;
use crate::{Error, Supervisor};

const NOTE_PREFIX: &str = "broodline.cursor/";
/// A channel that returns at once with nothing new is polled no more often than this.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
/// A message for which the gateway has no room is offered again after this time.
const STORE_RETRY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
enum PollError {
    #[error(transparent)]
    Channel(#[from] ChannelError),
    #[error(transparent)]
    Store(#[from] Error),
}

pub(super) async fn poll_loop(inbox: Arc<Inbox>, channel: Arc<ConfiguredChannel>) {
    let mut backoff = Backoff::default();
    loop {
        match poll_once(&inbox, &channel).await {
            Ok(()) => backoff = Backoff::default(),
            Err(PollError::Channel(ChannelError::Fatal(_))) => return,
            Err(PollError::Channel(ChannelError::RateLimited(time))) => sleep(time.max(IDLE_INTERVAL)).await,
            Err(error) => {
                tracing::warn!(channel = channel.name, %error, "cannot poll a channel");
                backoff.wait().await;
            }
        }
    }
}

async fn poll_once(inbox: &Inbox, channel: &ConfiguredChannel) -> Result<(), PollError> {
    let began = Instant::now();
    let name = format!("{NOTE_PREFIX}{}", channel.name);
    let mut note = inbox.generations.current().supervisor().read_note::<String>(name).await?;
    let old_cursor = note.value()?;
    let Polled { messages, cursor } = channel.poll(old_cursor.as_deref()).await?;
    for message in &messages {
        store_when_possible(inbox, channel, message).await;
    }
    if old_cursor.as_ref() == Some(&cursor) {
        sleep_until(began + IDLE_INTERVAL).await;
    } else {
        // If another node has moved the cursor meanwhile, the next poll goes on from there.
        inbox.generations.current().supervisor().write_note(&mut note, &cursor).await?;
    }
    Ok(())
}

/// Waits until the message is stored, since nobody would send it again. One that can never be stored is skipped.
async fn store_when_possible(inbox: &Inbox, channel: &ConfiguredChannel, message: &IncomingMessage) {
    let mut has_warned = false;
    while let Err(error) = inbox.store(channel, message, Origin::Poll).await {
        if !error.is_temporary() {
            return tracing::warn!(channel = channel.name, %error, "a polled message is skipped");
        }
        if !has_warned {
            tracing::warn!(channel = channel.name, %error, "polling waits until a message can be stored");
            has_warned = true;
        }
        sleep(STORE_RETRY_INTERVAL).await;
    }
}

pub(super) async fn remove_damaged(supervisor: &Supervisor) -> Result<(), Error> {
    notes::remove_damaged::<String>(supervisor, NOTE_PREFIX).await.map(drop)
}
