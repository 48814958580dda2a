//! Carrying out a compaction: plan the edit, and get a summary for what it drops.

use std::time::Duration;

use super::ledger::Reservation;
use super::model_call::{Caller, Held, Prompt, Returned};
use crate::machine::summary::{self, SUMMARY_PROMPT};
use crate::machine::{Compaction, Failover, FailoverAction, ModelOutcome, NotSent};
use crate::machine::{CompactionPlan, HistoryEdit, plan_compaction};
use crate::store::Query;
use crate::types::message::estimate_message;
use crate::{
    CompactionCause, CompactionResult, ErrorClass, HookContext, HookPoint, Message, Moment, Money, Spend,
    Timestamp, Usage,
};

/// Calls for one summary. After that, plain truncation is better than more delay.
const MAX_SUMMARY_CALLS: usize = 6;
/// A retry waits with its slot, so not for long.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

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
        mut held: Option<Reservation>,
        hooks: HookContext,
    ) -> Returned {
        let window = window
            .or_else(|| self.runtime.catalog.model(&self.spec, &self.spec.model).ok()?.context_window());
        let unedited = HistoryEdit { old_bytes: usize::MAX, ..HistoryEdit::default() };
        let before = unedited.tokens(&self.history) + self.setup.tokens;
        // The provider's count is the truth, and ours says how a change to the history scales it.
        let scale = self.estimate.max(1) as f64 / before as f64;
        let was_refused = matches!(cause, CompactionCause::Overflow | CompactionCause::Timeout);
        let target = (self.estimate / if was_refused { 2 } else { 1 }).min(window.unwrap_or(u64::MAX) / 2);
        let room = (target as f64 / scale) as u64;
        let CompactionPlan { mut edit, note_bytes } = plan_compaction(
            &self.history,
            room.saturating_sub(self.setup.tokens),
            cause == CompactionCause::Requested,
        );

        let (mut cost, mut result, mut failure) = (Cost::default(), CompactionResult::Trimmed, None);
        if edit.cut > 0 {
            // Prose has more than three bytes a token, so this much fits where `room` tokens do.
            let readable = usize::try_from(room * if was_refused { 3 } else { 4 }).unwrap_or(usize::MAX);
            if self.runtime.catalog.hooks.has(HookPoint::BeforeCompaction) {
                // A hook may want of the budget what this holds.
                held = None;
                let transcript = summary::transcript(&self.history.messages[..edit.cut], readable);
                self.cancel
                    .run_until_cancelled(hooks.notify(&Moment::BeforeCompaction { cause, transcript }))
                    .await;
            }
            let is_optional = cause == CompactionCause::Requested;
            let summary = match self.summarise(&edit, readable, note_bytes, held, &mut cost).await {
                Err(Held { why: NotSent::RateLimited(until), .. })
                    if is_optional && until > Timestamp::now() + self.setup.compaction.timeout =>
                {
                    Err("every key is rate-limited for longer than a summary may take".into())
                }
                Err(held) if cost.reservations.is_empty() => return held.into(),
                Err(_) => Err("its keys or its budget were taken up".into()),
                Ok(summary) => summary,
            };
            let children = self.runtime.store.rows(Query::Children(self.spec.id)).await;
            let children = children.inspect_err(|error| self.runtime.note_read_failure(error.clone()));
            result = match &summary {
                _ if self.cancel.is_cancelled() && summary.is_err() || children.is_err() => {
                    CompactionResult::Aborted
                }
                Ok(_) => CompactionResult::Summarised,
                // The history fits as it is, so nothing is dropped for want of a summary.
                Err(_) if is_optional => CompactionResult::Unchanged,
                Err(_) => CompactionResult::Truncated,
            };
            let roster = summary::roster(&children.unwrap_or_default(), note_bytes);
            let dropped = &self.history.messages[..edit.cut];
            edit.note = Some(summary::note(summary.as_deref().ok(), dropped, &roster, note_bytes));
            failure = summary.err().filter(|_| result != CompactionResult::Aborted);
        }
        let after = edit.tokens(&self.history) + self.setup.tokens;
        if after >= before && result != CompactionResult::Aborted {
            result = CompactionResult::Unchanged;
        }
        let edit =
            Some(edit).filter(|_| !matches!(result, CompactionResult::Unchanged | CompactionResult::Aborted));
        let tokens_after = if edit.is_some() { (after as f64 * scale) as u64 } else { self.estimate };
        let Cost { usage, money: cost, assumed, reservations } = cost;
        let compaction = Compaction {
            result,
            failure,
            edit,
            tokens_before: self.estimate,
            tokens_after,
            usage,
            cost,
            assumed,
        };
        Returned { outcome: ModelOutcome::Compacted(compaction), reservations, release: None }
    }

    /// The summary, or why no model gave one in time. [`Held`] if it is worth waiting for one.
    async fn summarise(
        &self,
        edit: &HistoryEdit,
        mut readable: usize,
        bytes: usize,
        mut held: Option<Reservation>,
        cost: &mut Cost,
    ) -> Result<Result<String, String>, Held> {
        let settings = &self.setup.compaction;
        let deadline = tokio::time::sleep(settings.timeout);
        let (mut deadline, mut failover) = (std::pin::pin!(deadline), Failover::default());
        let (mut failure, late) = (String::new(), || Ok(Err(format!("it took over {:?}", settings.timeout))));
        for _ in 0..MAX_SUMMARY_CALLS {
            let messages = [Message::user(summary::summary_request(
                &self.history.messages[..edit.cut],
                readable,
                bytes,
            ))];
            let tokens = estimate_message(SUMMARY_PROMPT.len() + messages[0].text().len(), 0);
            let prompt = Prompt {
                system: SUMMARY_PROMPT,
                messages: &messages,
                tools: &[],
                tokens,
                thinking: None,
                is_shown: false,
            };
            let names = settings.model.as_deref().into_iter().chain(self.setup.routes(&self.spec));
            let ready = async {
                let route = self.route(names, &failover, tokens).await?;
                let reservation = self.reserve(self.want(&route, tokens), held.take()).await?;
                Ok((route, reservation))
            };
            let (route, reservation) = match ready.await {
                Err(Held { why: NotSent::NoRoute(why) | NotSent::OverBudget(why), .. }) => {
                    return Ok(Err(why));
                }
                ready => ready?,
            };
            let price = route.model.price();
            let outcome = tokio::select! {
                outcome = self.attempt(route, &failover, &prompt, &reservation) => outcome,
                () = &mut deadline => ModelOutcome::Aborted { assumed: Spend::assumed(tokens, 0, price) },
            };
            match outcome {
                ModelOutcome::Replied { reply, cost: money, .. } => {
                    cost.money = money
                        .filter(|_| cost.usage.total() == 0)
                        .or(money.zip(cost.money).map(|(a, b)| a + b));
                    cost.usage += reply.usage;
                    cost.reservations.push(reservation);
                    let summary = reply.text.trim();
                    // One that is cut off will do only if it is too long to keep whole anyway.
                    if summary.len() > if reply.cut_off { bytes } else { 0 } {
                        return Ok(Ok(crate::text::clip(summary, bytes)));
                    }
                    failure = "the summary was empty or cut off".into();
                }
                ModelOutcome::Failed { model, error, remedy, assumed, .. } => {
                    failover.failed(&model, error.class, &error.message, remedy);
                    failure = format!("{model} failed ({}): {error}", error.class);
                    if remedy == FailoverAction::Compact || error.class == ErrorClass::ContextOverflow {
                        readable = readable.min(messages[0].text().len()) / 2;
                    }
                    cost.assumed += assumed;
                    cost.reservations.extend(Some(reservation).filter(|_| assumed != Spend::default()));
                    if remedy == FailoverAction::Retry {
                        let pause =
                            error.retry_after.unwrap_or_else(|| failover.backoff(&model)).min(LONGEST_PAUSE);
                        tokio::select! {
                            _ = self.cancel.run_until_cancelled(tokio::time::sleep(pause)) => {}
                            () = &mut deadline => return late(),
                        }
                    }
                }
                ModelOutcome::Aborted { assumed } => {
                    cost.assumed += assumed;
                    cost.reservations.push(reservation);
                    return late();
                }
                ModelOutcome::NotSent(_) | ModelOutcome::Compacted(_) => break,
            }
        }
        Ok(Err(failure))
    }
}
