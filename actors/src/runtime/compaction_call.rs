//! Carrying out a compaction: plan the edit, and get a summary for what it drops.

use super::ledger::Reservation;
use super::model_call::{Caller, Held, Prompt, Returned};
use crate::compaction::{self, Edit, Plan, SUMMARISER};
use crate::machine::{Compaction, ModelOutcome, NotSent, Remedy, Routing};
use crate::model::estimate_message;
use crate::store::Query;
use crate::{CompactionCause, CompactionResult, ErrorClass, Message, Money, Spend, Usage};

/// Calls for one summary. After that, plain truncation is better than more delay.
const MAX_SUMMARY_CALLS: usize = 4;

/// What the calls for a summary have taken of the budget.
#[derive(Default)]
struct Cost {
    usage: Usage,
    money: Option<Money>,
    assumed: Spend,
    reservations: Vec<Reservation>,
}

impl Caller {
    pub(super) async fn compact(
        self,
        cause: CompactionCause,
        window: Option<u64>,
        held: Option<Reservation>,
    ) -> Returned {
        let window = window
            .or_else(|| self.runtime.catalog.model(&self.spec, &self.spec.model).ok()?.context_window());
        let unedited = Edit { old_bytes: usize::MAX, ..Edit::default() };
        let before = unedited.tokens(&self.history) + self.menu.tokens;
        // The provider's count is the truth, and ours says how a change to the history scales it.
        let scale = self.estimate.max(1) as f64 / before as f64;
        let was_refused = matches!(cause, CompactionCause::Overflow | CompactionCause::Timeout);
        let target = (self.estimate / if was_refused { 2 } else { 1 }).min(window.unwrap_or(u64::MAX) / 2);
        let room = (target as f64 / scale) as u64;
        let Plan { mut edit, note_bytes } = compaction::plan(
            &self.history,
            room.saturating_sub(self.menu.tokens),
            cause == CompactionCause::Requested,
        );

        let (mut cost, mut result) = (Cost::default(), CompactionResult::Trimmed);
        if edit.cut > 0 {
            // Prose has more than three bytes a token, so this much fits where `room` tokens do.
            let readable = usize::try_from(room * if was_refused { 3 } else { 4 }).unwrap_or(usize::MAX);
            let summary = match self.summarise(&edit, readable, note_bytes, held, &mut cost).await {
                Err(held) if cost.reservations.is_empty() => return held.into(),
                summary => summary.ok().flatten(),
            };
            let children = self.runtime.store.rows(Query::Children(self.spec.id)).await;
            let children = children.inspect_err(|error| self.runtime.note_read_failure(error.clone()));
            result = match &summary {
                _ if self.cancel.is_cancelled() && summary.is_none() || children.is_err() => {
                    CompactionResult::Aborted
                }
                Some(_) => CompactionResult::Summarised,
                None => CompactionResult::Truncated,
            };
            let roster = compaction::roster(&children.unwrap_or_default(), note_bytes);
            edit.note = Some(compaction::note(summary.as_deref(), &roster));
        }
        let after = edit.tokens(&self.history) + self.menu.tokens;
        if after >= before && result != CompactionResult::Aborted {
            result = CompactionResult::Unchanged;
        }
        let edit =
            Some(edit).filter(|_| !matches!(result, CompactionResult::Unchanged | CompactionResult::Aborted));
        let tokens_after = if edit.is_some() { (after as f64 * scale) as u64 } else { self.estimate };
        let Cost { usage, money: cost, assumed, reservations } = cost;
        let compaction =
            Compaction { result, edit, tokens_before: self.estimate, tokens_after, usage, cost, assumed };
        Returned { outcome: ModelOutcome::Compacted(compaction), reservations, release: None }
    }

    /// `None` if no model would give one in time. An error if it is worth waiting for one.
    async fn summarise(
        &self,
        edit: &Edit,
        mut readable: usize,
        bytes: usize,
        mut held: Option<Reservation>,
        cost: &mut Cost,
    ) -> Result<Option<String>, Held> {
        let settings = &self.menu.compaction;
        let deadline = tokio::time::sleep(settings.timeout);
        let (mut deadline, mut routing) = (std::pin::pin!(deadline), Routing::default());
        for _ in 0..MAX_SUMMARY_CALLS {
            let messages =
                [Message::user(compaction::transcript(&self.history.messages[..edit.cut], readable, bytes))];
            let tokens = estimate_message(SUMMARISER.len() + messages[0].text().len(), 0);
            let prompt = Prompt {
                system: SUMMARISER,
                messages: &messages,
                tools: &[],
                tokens,
                thinking: None,
                is_shown: false,
            };
            let names = settings.model.as_deref().into_iter().chain(self.menu.routes(&self.spec));
            let ready = async {
                let route = self.route(names, &routing).await?;
                let reservation = self.reserve(self.want(&route, tokens), held.take()).await?;
                Ok((route, reservation))
            };
            let (route, reservation) = match ready.await {
                Err(Held { why: NotSent::NoRoute(_) | NotSent::OverBudget(_), .. }) => break,
                ready => ready?,
            };
            let price = route.model.price();
            let outcome = tokio::select! {
                outcome = self.attempt(route, &routing, &prompt, &reservation) => outcome,
                () = &mut deadline => ModelOutcome::Aborted { assumed: Spend::assumed(tokens, 0, price) },
            };
            match outcome {
                ModelOutcome::Replied { reply, cost: money, .. } => {
                    (cost.usage, cost.money) = (reply.usage, money);
                    cost.reservations.push(reservation);
                    return Ok(Some(compaction::clip(reply.text.trim(), bytes))
                        .filter(|summary| !summary.is_empty()));
                }
                ModelOutcome::Failed { model, error, remedy, assumed, .. } => {
                    tracing::debug!(session = %self.spec.id, model, %error, "a call for a summary failed");
                    routing.failed(&model, error.class, &error.message, remedy);
                    if remedy == Remedy::Compact || error.class == ErrorClass::ContextOverflow {
                        readable = readable.min(messages[0].text().len()) / 2;
                    }
                    if assumed != Spend::default() {
                        cost.assumed += assumed;
                        cost.reservations.push(reservation);
                        break;
                    }
                }
                ModelOutcome::Aborted { assumed } => {
                    cost.assumed += assumed;
                    cost.reservations.push(reservation);
                    break;
                }
                ModelOutcome::NotSent(_) | ModelOutcome::Compacted(_) => break,
            }
        }
        Ok(None)
    }
}
