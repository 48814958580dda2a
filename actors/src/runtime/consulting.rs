//! A tool's or a hook's own call of a model. It takes keys and reserves of the budget as the session's calls do.

use std::sync::Arc;
use std::time::Duration;

use super::Site;
use super::model_call::{Caller, Held, Prompt};
use crate::machine::{Charge, Failover, FailoverAction, History, Input, ModelOutcome, NotSent};
use crate::{Image, Message, Model, Reply, Timestamp};

const MAX_ATTEMPTS: usize = 4;
/// It waits with its session's slot, which those that it waits for may need.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const OUTPUT_ALLOWANCE: u64 = 8_192;

impl Site {
    pub(crate) async fn consult(
        &self,
        model: &Arc<dyn Model>,
        text: &str,
        images: Vec<Image>,
    ) -> Result<Reply, String> {
        self.runtime.catalog.learn_keys(model.as_ref());
        let messages = [Message::User { text: text.into(), images }];
        let (name, tokens) = (model.name(), messages[0].tokens());
        let prompt =
            Prompt { system: "", messages: &messages, tools: &[], tokens, thinking: None, is_shown: false };
        let (caller, mut failover, mut held) = (self.caller(tokens), Failover::default(), None);
        let mut failure = "its keys or the budget are taken up by other calls".to_owned();
        for _ in 0..MAX_ATTEMPTS {
            let ready = async {
                let route =
                    caller.choose(vec![(name, Arc::clone(model))], Vec::new(), &failover, tokens).await?;
                let reservation = caller.reserve(caller.want(&route, tokens), held.take()).await?;
                Ok((route, reservation))
            };
            let (route, reservation) = match ready.await {
                Ok(ready) => ready,
                Err(Held { release: Some(release), .. }) => {
                    held = tokio::time::timeout(LONGEST_WAIT, release).await.ok().flatten();
                    continue;
                }
                Err(Held { why: NotSent::RateLimited(until), .. })
                    if until.since(Timestamp::now()) <= LONGEST_WAIT =>
                {
                    until.reached().await;
                    continue;
                }
                Err(Held { why: NotSent::NoRoute(why) | NotSent::OverBudget(why), .. }) => return Err(why),
                Err(_) => break,
            };
            let outcome = caller.attempt(route, &failover, &prompt, &reservation).await;
            let mut bill = Charge { model: name.into(), ..Charge::default() };
            match &outcome {
                ModelOutcome::Replied { reply, cost, .. } => (bill.usage, bill.cost) = (reply.usage, *cost),
                ModelOutcome::Failed { assumed, .. } | ModelOutcome::Aborted { assumed } => {
                    bill.assumed = *assumed
                }
                ModelOutcome::NotSent(_) | ModelOutcome::Compacted(_) => {}
            }
            self.commit(Input::Charged(bill), Some(reservation)).await;
            let (error, remedy) = match outcome {
                ModelOutcome::Replied { reply, .. } => return Ok(reply),
                ModelOutcome::Failed { error, remedy, .. } => (error, remedy),
                _ => return Err("the call was cancelled".into()),
            };
            failover.failed(name, error.class, &error.message, remedy);
            failure = format!("{name} failed ({}): {error}", error.class);
            match remedy {
                FailoverAction::Rotate => {}
                FailoverAction::Retry => {
                    tokio::time::sleep(
                        error.retry_after.unwrap_or_else(|| failover.backoff(name)).min(LONGEST_WAIT),
                    )
                    .await
                }
                _ => break,
            }
        }
        Err(failure)
    }

    fn caller(&self, estimate: u64) -> Caller {
        Caller {
            runtime: Arc::clone(&self.runtime),
            tree: Arc::clone(&self.tree),
            spec: Arc::clone(&self.spec),
            setup: Arc::clone(&self.setup),
            history: History::default(),
            failover: Failover::default(),
            estimate,
            output_allowance: OUTPUT_ALLOWANCE,
            last_key: Arc::default(),
            cancel: self.cancel.clone(),
        }
    }
}
