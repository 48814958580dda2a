//! One run of an outside agent, which stands where another session has a call of its model.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::Site;
use super::deltas::Deltas;
use super::ledger::{Reservation, Want};
use super::model_call::{Caller, Held, Returned};
use crate::limits::MAX_REPLY_BYTES;
use crate::machine::{Charge, Input, ModelOutcome, NotSent};
use crate::text::clip;
use crate::traits::model::Delta;
use crate::types::error::with_causes;
use crate::{Assignment, Message, Money, OutsideAgent, Price, Reply, Spend, Usage};

const GRACE: Duration = Duration::from_secs(5);
const MAX_ERROR_BYTES: usize = 4_000;
const GO_ON: &str =
    "[Runtime] You were interrupted by a restart. Check what has been done, and go on with your task.";

/// All that an [`Assignment`] can reach.
pub(crate) struct OutsideRun {
    pub(crate) site: Site,
    pub(crate) message: String,
    caller: Caller,
    deltas: Deltas,
    want: Want,
    over_budget: Mutex<Option<String>>,
}

impl Caller {
    pub(super) async fn delegate(
        self,
        agent: Arc<dyn OutsideAgent>,
        site: Site,
        held: Option<Reservation>,
    ) -> Returned {
        // It prices itself, so only its tokens can be reserved. At no price at all it would fit a spent `max_cost`.
        let want = Want {
            input: self.estimate,
            output: self.output_allowance,
            price: agent.reports_cost().then(|| Price::new(0.0, 1e-9)),
        };
        let reservation = match self.reserve(want, held).await {
            Ok(_) if self.cancel.is_cancelled() => return Held::from(NotSent::Cancelled).into(),
            Ok(reservation) => reservation,
            Err(held) => return held.into(),
        };
        let (message, deltas) = (self.news(), Deltas::new(&self, true));
        let assignment = Assignment(OutsideRun {
            site,
            message,
            deltas,
            caller: self,
            want,
            over_budget: Mutex::default(),
        });
        let (post, mut run) = (&assignment.0, agent.run(&assignment));
        let (cancel, secrets) = (&post.site.cancel, &post.site.runtime.catalog.secrets);
        let result = match cancel.run_until_cancelled(&mut run).await {
            None => tokio::time::timeout(GRACE, run).await.ok(),
            result => result,
        };
        let outcome = match (result, post.over_budget.lock().take()) {
            (Some(Ok(answer)), _) => {
                post.deltas.flush();
                let reply = Reply::text(clip(&secrets.redacted(answer), MAX_REPLY_BYTES));
                ModelOutcome::Replied { model: post.site.spec.model.clone(), reply, cost: None }
            }
            (Some(Err(_)), Some(why)) => ModelOutcome::NotSent(NotSent::OverBudget(why)),
            (Some(Err(error)), None) if !cancel.is_cancelled() => ModelOutcome::NotSent(NotSent::NoRoute(
                clip(&secrets.redacted(with_causes(&error)), MAX_ERROR_BYTES),
            )),
            _ => ModelOutcome::Aborted { assumed: Spend::default() },
        };
        Returned { outcome, reservations: vec![reservation], release: None }
    }

    fn news(&self) -> String {
        let messages = &self.history.messages;
        let answered = messages
            .iter()
            .rposition(|message| matches!(message, Message::Assistant { .. }))
            .map_or(0, |last| last + 1);
        let told = self.history.attached.as_ref().map_or(0, |(_, told)| *told).max(answered);
        match messages.get(told..).unwrap_or_default() {
            [] => GO_ON.into(),
            news => news.iter().map(Message::text).collect::<Vec<_>>().join("\n\n"),
        }
    }
}

impl OutsideRun {
    pub(crate) fn resume(&self) -> Option<&str> {
        self.caller.history.attached.as_ref().map(|(session, _)| session.as_str())
    }

    pub(crate) fn transcript(&self) -> String {
        let passage = |message: &Message| match message {
            Message::Assistant { text, .. } => format!("[You answered]\n{text}\n[End of your answer]"),
            other => other.text().into(),
        };
        let cut_short = (self.message == GO_ON).then(|| GO_ON.into());
        self.caller
            .history
            .messages
            .iter()
            .map(passage)
            .chain(cut_short)
            .collect::<Vec<String>>()
            .join("\n\n")
    }

    pub(crate) async fn began(&self, session: &str) {
        self.site.commit(Input::Attached(self.site.runtime.catalog.secrets.redacted(session)), None).await;
    }

    pub(crate) fn stream_text(&self, delta: &str) {
        self.deltas.show(&Delta::Text(delta));
    }

    pub(crate) async fn charge(&self, usage: Usage, cost: Option<Money>) -> Result<(), String> {
        let bill = Charge { model: self.site.spec.model.clone(), usage, cost, assumed: Spend::default() };
        self.site.commit(Input::Charged(bill), None).await;
        match self.caller.reserve(Want { input: 0, ..self.want }, None).await {
            Err(Held { why: NotSent::OverBudget(why), .. }) => {
                Err(self.over_budget.lock().insert(why).clone())
            }
            _ => Ok(()),
        }
    }
}
