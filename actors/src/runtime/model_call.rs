//! One attempt to call a model: choose a route, reserve tokens, call, and tell the pool how it went.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::auth_pool::KeyReport;
use super::deltas::Deltas;
use super::ledger::{Reservation, Want};
use super::route::Route;
use super::tree::Tree;
use super::{Runtime, spans};
use crate::catalog::SessionSetup;
use crate::limits::{MAX_CALLS_PER_REPLY, MAX_REPLY_BYTES};
use crate::machine::{Failover, FailoverAction, FailureContext, History, ModelOutcome, NotSent};
use crate::traits::model::Delta;
use crate::types::message::estimate_tokens;
use crate::types::secrets::REDACTED;
use crate::{
    ErrorClass, Message, ModelError, Reply, Request, SecretString, Spec, Spend, Thinking, ToolDefinition,
    WaitReason,
};

/// An error's text is stored, and shown to the parent. A proxy's may be a whole web page.
const MAX_ERROR_BYTES: usize = 2_000;
/// Error text is not the user's data, so even a short key is removed from it.
const SHORTEST_KEY_IN_ERRORS: usize = 4;

/// A session, as far as its calls of models need it.
pub(super) struct Caller {
    pub(super) runtime: Arc<Runtime>,
    pub(super) tree: Arc<Tree>,
    pub(super) spec: Arc<Spec>,
    pub(super) setup: Arc<SessionSetup>,
    pub(super) history: History,
    pub(super) failover: Failover,
    /// The input tokens of the session's next request.
    pub(super) estimate: u64,
    pub(super) output_allowance: u64,
    /// The fingerprint of the key that it last used.
    pub(super) last_key: Arc<Mutex<Option<String>>>,
    pub(super) cancel: CancellationToken,
}

pub(super) struct Prompt<'a> {
    pub(super) system: &'a str,
    pub(super) messages: &'a [Message],
    pub(super) tools: &'a [ToolDefinition],
    pub(super) tokens: u64,
    pub(super) thinking: Option<Thinking>,
    /// Whether subscribers see the reply as it comes.
    pub(super) is_shown: bool,
}

/// Resolves when a held-back call is worth trying again.
pub(super) type Release = BoxFuture<'static, Option<Reservation>>;

/// What comes back to the session.
pub(super) struct Returned {
    pub(super) outcome: ModelOutcome,
    /// To be held until the outcome is committed, and so charged.
    pub(super) reservations: Vec<Reservation>,
    pub(super) release: Option<Release>,
}

/// A call that did not leave.
pub(super) struct Held {
    pub(super) why: NotSent,
    pub(super) release: Option<Release>,
}

impl Held {
    pub(super) fn until(
        reason: WaitReason,
        release: impl Future<Output = Option<Reservation>> + Send + 'static,
    ) -> Self {
        Self { why: NotSent::HeldBack(reason), release: Some(release.boxed()) }
    }
}

impl From<NotSent> for Held {
    fn from(why: NotSent) -> Self {
        Self { why, release: None }
    }
}

impl From<Held> for Returned {
    fn from(held: Held) -> Self {
        Self { outcome: ModelOutcome::NotSent(held.why), reservations: Vec::new(), release: held.release }
    }
}

impl Caller {
    /// Asks for the session's next reply. `held` is what it had reserved while it queued.
    pub(super) async fn ask(self, held: Option<Reservation>) -> Returned {
        let asked = async {
            let route = self.route(self.setup.routes(&self.spec), &self.failover, self.estimate).await?;
            if let Some(window) = route.model.context_window()
                && self.failover.is_near_window(self.estimate, window)
            {
                return Err(Held::from(NotSent::NearWindow(window)));
            }
            let reservation = self.reserve(self.want(&route, self.estimate), held).await?;
            let prompt = Prompt {
                system: &self.setup.prompt,
                messages: &self.history.messages,
                tools: &self.setup.definitions,
                tokens: self.estimate,
                thinking: self.spec.thinking,
                is_shown: true,
            };
            let outcome = self.attempt(route, &self.failover, &prompt, &reservation).await;
            Ok(Returned { outcome, reservations: vec![reservation], release: None })
        };
        asked.await.unwrap_or_else(Returned::from)
    }

    pub(super) fn want(&self, route: &Route, input: u64) -> Want {
        Want { input, output: self.output_allowance, price: route.model.price() }
    }

    pub(super) fn attempt<'a>(
        &'a self,
        route: Route,
        failover: &'a Failover,
        prompt: &'a Prompt<'_>,
        reservation: &'a Reservation,
    ) -> impl Future<Output = ModelOutcome> {
        let span = self.tree.spans.chat(&self.spec, &route.name);
        let attempt = self.call_and_judge(route, failover, prompt, reservation).instrument(span.clone());
        attempt.inspect(move |outcome| spans::record_chat(&span, outcome))
    }

    async fn call_and_judge(
        &self,
        mut route: Route,
        failover: &Failover,
        prompt: &Prompt<'_>,
        reservation: &Reservation,
    ) -> ModelOutcome {
        if self.cancel.is_cancelled() {
            return ModelOutcome::NotSent(NotSent::Cancelled);
        }
        let (thinking, window) =
            (failover.thinking(&route.name, prompt.thinking), route.model.context_window());
        let streamed = AtomicUsize::new(0);
        let call = self.call(&route, prompt, thinking, reservation.output_cap, &streamed);
        let ended = self.cancel.run_until_cancelled(call).await;

        let streamed = streamed.into_inner();
        let price = route.model.price();
        let assumed = Spend::assumed(prompt.tokens, estimate_tokens(streamed), price);
        let (error, is_excused) = match ended {
            None => return ModelOutcome::Aborted { assumed },
            Some(Ok(mut reply)) => {
                route.lease.verdict = KeyReport::Answered;
                if reply.usage.total() == 0 {
                    (reply.usage.input_tokens, reply.usage.output_tokens) =
                        (prompt.tokens, estimate_tokens(reply.bytes()));
                }
                let cost = price.map(|price| price.of(reply.usage));
                return ModelOutcome::Replied { model: route.model.name().into(), reply, cost };
            }
            Some(Err(failure)) => failure,
        };
        let facts = FailureContext {
            keys: route.keys().len().max(1),
            has_other_model: route.has_other,
            was_down: route.lease.was_down(),
            serves_others: route.lease.serves_others,
            thinking,
            input_tokens: prompt.tokens,
            window,
        };
        let remedy = failover.action_for(&route.name, &error, facts);
        let is_outage =
            (error.is_passing && !facts.serves_others) || error.class == ErrorClass::ModelNotFound;
        if error.class.blames_key() && !is_excused && !error.is_local {
            route.lease.verdict = KeyReport::KeyFailed(error.clone());
        } else if remedy == FailoverAction::FallBack && is_outage {
            route.lease.verdict = KeyReport::ModelDown;
        }
        // A refusal is free; a reply that broke off is not.
        ModelOutcome::Failed {
            model: route.name,
            error,
            remedy,
            window,
            assumed: if streamed > 0 { assumed } else { Spend::default() },
        }
    }

    /// An error comes with whether a new token may mend it.
    async fn call(
        &self,
        route: &Route,
        prompt: &Prompt<'_>,
        thinking: Option<Thinking>,
        output_cap: Option<u64>,
        streamed: &AtomicUsize,
    ) -> Result<Reply, (ModelError, bool)> {
        let key = route.keys().get(route.lease.key);
        let drawn = match key {
            Some(key) => Some(key.credential().await.map_err(|error| (self.scrub(error, None), false))?),
            None => None,
        };
        drawn
            .iter()
            .flat_map(|drawn| drawn.all_secrets())
            .for_each(|secret| self.runtime.catalog.secrets.learn(secret));
        let deltas = Deltas::new(self, prompt.is_shown);
        let on_delta = |delta: Delta<'_>| {
            route.lease.confirm();
            streamed.fetch_add(deltas.show(&delta), Ordering::Relaxed);
        };
        // Some servers refuse a request whose input and cap together pass the window.
        let room = route
            .model
            .context_window()
            .and_then(|window| window.checked_sub(prompt.tokens))
            .filter(|room| *room > 0);
        let request = Request {
            session: self.spec.id,
            system: prompt.system,
            messages: prompt.messages,
            tools: prompt.tools,
            input_tokens: prompt.tokens,
            max_output_tokens: output_cap.map(|cap| cap.min(room.unwrap_or(cap))),
            thinking,
            key: drawn.as_ref().map(|drawn| drawn.secret()),
            key_is_token: key.is_some_and(|key| key.is_token()),
            on_delta: &on_delta,
        };
        let _counted = self.runtime.model_calls.token();
        let result = route.model.call(request).await.and_then(|reply| self.vet(reply));
        result.iter().for_each(|_| deltas.flush());
        let is_excused = drawn.as_ref().is_some_and(|drawn| drawn.report(result.as_ref().err()));
        result.map_err(|error| (self.scrub(error, request.key), is_excused))
    }

    fn vet(&self, mut reply: Reply) -> Result<Reply, ModelError> {
        if reply.bytes() > MAX_REPLY_BYTES || reply.calls.len() > MAX_CALLS_PER_REPLY {
            let message = format!(
                "the reply is over the limit of {MAX_REPLY_BYTES} bytes or {MAX_CALLS_PER_REPLY} calls"
            );
            return Err(ModelError::new(ErrorClass::BadRequest, message));
        }
        let calls = reply.calls.iter_mut().flat_map(|call| [&mut call.name, &mut call.arguments]);
        let texts = calls.chain([&mut reply.text, &mut reply.thinking]).chain(&mut reply.native);
        texts.for_each(|text| self.runtime.catalog.secrets.redact(text));
        Ok(reply)
    }

    fn scrub(&self, mut error: ModelError, key: Option<&SecretString>) -> ModelError {
        self.runtime.catalog.secrets.redact(&mut error.message);
        if let Some(key) =
            key.map(SecretString::expose_secret).filter(|key| key.len() >= SHORTEST_KEY_IN_ERRORS)
        {
            error.message = error.message.replace(key, REDACTED);
        }
        error.message.truncate(error.message.floor_char_boundary(MAX_ERROR_BYTES));
        error
    }
}
