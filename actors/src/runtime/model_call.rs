//! One attempt to call a model: reserve tokens, lease a key, call.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use secrecy::ExposeSecret;
use tokio_util::sync::CancellationToken;

use super::Runtime;
use super::auth_pool::key_count;
use super::budget::{Denial, Reservation};
use super::tree::Tree;
use crate::catalog::Menu;
use crate::limits::{MAX_CALLS_PER_REPLY, MAX_REPLY_BYTES};
use crate::machine::{ModelOutcome, NotSent};
use crate::model::estimate_tokens;
use crate::secrets::REDACTED;
use crate::{ErrorClass, EventKind, Message, Model, ModelError, Reply, Request, SecretString, Spec};

/// An error's text is stored, and shown to the parent. A proxy's may be a whole web page.
const MAX_ERROR_BYTES: usize = 2_000;
/// Error text is not the user's data, so even a short key is removed from it.
const SHORTEST_KEY_IN_ERRORS: usize = 4;

pub(super) struct ModelCall {
    pub(super) runtime: Arc<Runtime>,
    pub(super) tree: Arc<Tree>,
    pub(super) spec: Arc<Spec>,
    pub(super) menu: Arc<Menu>,
    pub(super) messages: Arc<Vec<Message>>,
    pub(super) estimate: u64,
    pub(super) cancel: CancellationToken,
}

impl ModelCall {
    /// The reservation comes back with the outcome, to be held until that is committed and charged.
    pub(super) async fn run(self, held: Option<Reservation>) -> (ModelOutcome, Option<Reservation>) {
        let denied = |why| (ModelOutcome::NotSent(why), None);
        match self.tree.budget.reserve(self.estimate, held) {
            Ok(reservation) => match self.send(reservation.output_cap).await {
                Ok(outcome) => (outcome, Some(reservation)),
                Err(why) => denied(why),
            },
            Err(Denial::HeldBack) => denied(NotSent::HeldBack),
            Err(Denial::Exhausted(message)) => denied(NotSent::OverBudget(message)),
        }
    }

    async fn send(&self, output_cap: Option<u64>) -> Result<ModelOutcome, NotSent> {
        let Self { runtime, spec, .. } = self;
        let model = runtime.catalog.model(spec).map_err(|error| NotSent::NoRoute(error.to_string()))?;
        let lease = runtime.lease_key(model.as_ref()).await?;
        if self.cancel.is_cancelled() {
            return Err(NotSent::Cancelled);
        }
        let streamed = AtomicUsize::new(0);
        let on_text = |delta: &str| {
            streamed.fetch_add(delta.len(), Ordering::Relaxed);
            let event = || EventKind::MessageDelta { text: runtime.catalog.secrets.redacted(delta) };
            self.tree.publish_passing(runtime, spec.id, event);
        };
        let key = model.keys().and_then(|keys| keys.secrets.get(lease.key));
        let request = Request {
            session: spec.id,
            system: &self.menu.prompt,
            messages: &self.messages,
            tools: &self.menu.definitions,
            max_output_tokens: output_cap.map(|cap| self.within_window(cap, model.as_ref())),
            key,
            on_text: &on_text,
        };
        let result = self.cancel.run_until_cancelled(model.call(request)).await;

        let streamed = streamed.into_inner();
        let assumed = self.estimate.saturating_add(estimate_tokens(streamed));
        let Some(result) = result else { return Ok(ModelOutcome::Aborted { assumed }) };
        let result = result.and_then(|reply| self.vet(reply)).map_err(|error| self.scrub(error, key));
        lease.judge(&result);
        Ok(match result {
            Ok(reply) => ModelOutcome::Replied(reply),
            // A refusal is free; a reply that broke off is not.
            Err(error) => ModelOutcome::Failed {
                error,
                assumed: if streamed > 0 { assumed } else { 0 },
                keys: key_count(model.as_ref()),
            },
        })
    }

    /// Some servers refuse a request whose input and cap together pass the window.
    fn within_window(&self, cap: u64, model: &dyn Model) -> u64 {
        let room = model.context_window().and_then(|window| window.checked_sub(self.estimate));
        room.filter(|room| *room > 0).map_or(cap, |room| cap.min(room))
    }

    fn vet(&self, mut reply: Reply) -> Result<Reply, ModelError> {
        if reply.bytes() > MAX_REPLY_BYTES || reply.calls.len() > MAX_CALLS_PER_REPLY {
            let message = format!(
                "the reply is over the limit of {MAX_REPLY_BYTES} bytes or {MAX_CALLS_PER_REPLY} calls"
            );
            return Err(ModelError::new(ErrorClass::BadRequest, message));
        }
        let calls = reply.calls.iter_mut().flat_map(|call| [&mut call.name, &mut call.arguments]);
        calls.chain([&mut reply.text]).for_each(|text| self.runtime.catalog.secrets.redact(text));
        Ok(reply)
    }

    fn scrub(&self, mut error: ModelError, key: Option<&SecretString>) -> ModelError {
        self.runtime.catalog.secrets.redact(&mut error.message);
        if let Some(key) =
            key.map(ExposeSecret::expose_secret).filter(|key| key.len() >= SHORTEST_KEY_IN_ERRORS)
        {
            error.message = error.message.replace(key, REDACTED);
        }
        error.message.truncate(error.message.floor_char_boundary(MAX_ERROR_BYTES));
        error
    }
}
