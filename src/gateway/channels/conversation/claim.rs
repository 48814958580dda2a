//! The sole right to act for a conversation, for a moment.
//!
//! Two processes that read the same note would both post its news, or obey its order, before either wrote it back.
//! The sender would get the answer twice, and a late `/stop` would stop the next task.

use std::time::Duration;

use super::Conversation;
use super::step::Step;
use crate::gateway::note::Note;
use crate::{Error, Timestamp};

/// How long a conversation waits for a process that has died with its claim.
const LENGTH: Duration = Duration::from_secs(10);

#[must_use]
pub(super) struct Claim(Timestamp);

impl Conversation {
    pub(super) fn is_claimed(&self) -> bool {
        // A claim far in the future was made before the clock was set back.
        let now = Timestamp::now();
        self.claimed_at.is_some_and(|at| now.since(at) < LENGTH && at.since(now) < LENGTH)
    }
}

impl Step<'_> {
    /// Fails with [`Error::Conflict`] if the conversation has changed since it was read.
    pub(super) async fn claim(&self, mut note: Note<Conversation>) -> Result<Claim, Error> {
        let now = Timestamp::now();
        note.value.claimed_at = Some(now);
        note.write(&self.engine.supervisor).await.map(|()| Claim(now))
    }

    /// Records what was done, beside the messages that have come meanwhile, unless another process has taken over.
    pub(super) async fn release(
        &self,
        Claim(at): Claim,
        record: impl Fn(&mut Conversation),
    ) -> Result<(), Error> {
        loop {
            let mut note = Conversation::of(self.party, self.engine).await?;
            if note.value.claimed_at.take() != Some(at) {
                return Ok(());
            }
            record(&mut note.value);
            match note.write(&self.engine.supervisor).await {
                Err(Error::Conflict) => {}
                written => return written,
            }
        }
    }
}
