//! Asks the model for the next reply in a session's conversation.

use std::sync::Arc;

use super::blocked::Blocked;
use super::model::{ModelCaller, Prompt};
use crate::catalog::SessionSetup;
use crate::machine::{Failover, History, NotSent};
use crate::runtime::budget::ledger::Reservation;
use crate::runtime::mailbox::ModelResult;

/// A session's conversation as it stands before its next request.
pub(crate) struct Turn {
    pub(crate) caller: ModelCaller,
    pub(crate) setup: Arc<SessionSetup>,
    pub(crate) history: History,
    pub(crate) failover: Failover,
    /// An estimate of the request's size.
    pub(crate) input_tokens: u64,
    /// What the session had reserved while it queued for a slot.
    pub(crate) held: Option<Reservation>,
}

impl Turn {
    pub(crate) async fn run(mut self) -> ModelResult {
        self.try_run().await.unwrap_or_else(ModelResult::from)
    }

    async fn try_run(&mut self) -> Result<ModelResult, Blocked> {
        let Self { caller, setup, history, failover, input_tokens, held } = self;
        let tokens = *input_tokens;
        let route = caller.routes.select(setup.routes(&caller.spec), failover, tokens).await?;
        caller.cancel.run_until_cancelled(route.model.prepare(route.key(), tokens)).await;
        if let Some(window) = route.model.compaction_window()
            && failover.is_near_window(tokens, window)
        {
            return Err(NotSent::NearWindow(window).into());
        }
        let reservation = caller.reserve(caller.request_for(&route, tokens), held.take()).await?;
        let prompt = Prompt {
            system: &setup.prompt,
            messages: &history.messages,
            tools: &setup.definitions,
            tokens,
            thinking: caller.spec.thinking,
            is_streamed: true,
        };
        let outcome = caller.attempt(route, failover, &prompt, &reservation).await;
        Ok(ModelResult { outcome, reservations: vec![reservation], retry: None })
    }
}
