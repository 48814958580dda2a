//! The session's side of a worker's [`Desk`].

use std::collections::HashSet;
use std::sync::Arc;

use tokio::sync::oneshot;
use tracing::Instrument;

use super::live::Session;
use super::{Exit, Report};
use crate::limits::MAX_TEXT_BYTES;
use crate::machine::{Input, Mail, TaskConfig, WorkerInput};
use crate::runtime::desk::{Desk, Order, Request, Waiting};
use crate::store::Query;
use crate::types::error::with_causes;
use crate::{BoxError, Context, EndReason, Error, FailureKind, Row, Spec};

const MAX_BIRTHS_PER_COMMIT: usize = 256;

/// One run of a worker's function.
pub(super) struct Function {
    desk: Arc<Desk>,
    pub(super) is_parked: bool,
    resumption: Option<oneshot::Sender<()>>,
    /// Held while spawns wait for room under `max_children`.
    backlog: Option<Waiting>,
}

impl Function {
    pub(super) fn resume(&mut self) {
        self.resumption.take().map(|resumption| resumption.send(()));
    }
}

impl Session {
    pub(super) fn run_function(&mut self, checkpoint: Option<Arc<str>>, instruction: Option<Arc<str>>) {
        let (runtime, spec) = (Arc::clone(&self.activation.runtime), Arc::clone(self.machine.spec()));
        let (desk, cancel) = (Desk::new(self.myself.clone()), self.flight.clone());
        self.function =
            Some(Function { desk: Arc::clone(&desk), is_parked: false, resumption: None, backlog: None });
        let span = tracing::debug_span!("worker", session = %spec.id);
        let run = async move {
            let cx = Context::new(&runtime, &spec, &desk, checkpoint, instruction);
            let work = async {
                let worker =
                    runtime.catalog.workers.get(&spec.agent).ok_or("there is no longer such a worker")?;
                desk.run((worker.run)(cx, &spec.task)).await
            };
            let secrets = &runtime.catalog.secrets;
            let returned = match cancel.run_until_cancelled(work).await {
                Some(Ok(output)) if output.len() > MAX_TEXT_BYTES => {
                    Err((FailureKind::Worker, Error::TooLarge { what: "output" }.to_string()))
                }
                Some(Ok(output)) => Ok(secrets.redacted(output)),
                Some(Err(error)) if !cancel.is_cancelled() && !runtime.is_stopping() => {
                    Err((kind_of(&error), secrets.redacted(with_causes(&error))))
                }
                // It was stopped, or has failed of being stopped.
                _ => return Report::landed(Input::Changed),
            };
            Report::landed(Input::Worker(WorkerInput::Return(returned)))
        };
        self.fly(Box::pin(run).instrument(span), Report::Panicked);
    }

    pub(super) async fn take_request(&mut self, desk: &Arc<Desk>, request: Request) -> Result<(), Exit> {
        let Some(function) = self.function.as_mut().filter(|function| Arc::ptr_eq(&function.desk, desk))
        else {
            return Ok(());
        };
        match request {
            Request::TakeOrders => return Ok(()),
            Request::Checkpoint(value, reply) => {
                self.step(&Input::Worker(WorkerInput::Checkpoint(value))).await?;
                let _ = reply.send(());
                return Ok(());
            }
            Request::Park => function.is_parked = true,
            Request::Resume(reply) => (function.is_parked, function.resumption) = (false, Some(reply)),
        }
        self.step(&Input::Changed).await
    }

    /// Takes the function's spawns in order, as many at a time as there is room for.
    pub(super) async fn take_orders(&mut self) -> Result<(), Exit> {
        let activation = Arc::clone(&self.activation);
        let runtime = &activation.runtime;
        while let Some(function) = self.function.as_mut().filter(|_| !self.flight.is_cancelled()) {
            let (desk, room) =
                (Arc::clone(&function.desk), self.machine.free_child_slots(&self.inbox, &runtime.catalog));
            // With `max_children` at zero there will never be room, and the machine is to say so.
            let room =
                if runtime.catalog.limits.max_children == 0 { 1 } else { room.min(MAX_BIRTHS_PER_COMMIT) };
            if room == 0 && function.backlog.is_some() {
                break;
            }
            function.backlog = None;
            let (mut batch, mut ids, mut again) = (Vec::new(), HashSet::new(), None);
            while let Some(order) = { desk.orders.lock().pop_front() } {
                if order.reply.is_closed() {
                    continue;
                }
                let id = order.birth.spec.id;
                let found = runtime.store.rows(Query::Id(id)).await?.pop();
                match found {
                    Some(row) if !is_to_be_retried(&row, self.machine.progress().restarts) => {
                        drop(order.reply.send(Ok(row.spec)))
                    }
                    None if batch.len() < room && ids.insert(id) => batch.push(order),
                    Some(row) if batch.is_empty() && room > 0 => {
                        again = Some((order, row.spec));
                        break;
                    }
                    _ => {
                        desk.orders.lock().push_front(order);
                        function.backlog = (room == 0).then(|| desk.waiting());
                        break;
                    }
                }
            }
            match again {
                Some((order, spec)) => self.retry_child(order, spec).await?,
                None if batch.is_empty() => break,
                None => self.bear(batch).await?,
            }
        }
        Ok(())
    }

    async fn bear(&mut self, orders: Vec<Order>) -> Result<(), Exit> {
        let births = orders.iter().map(|order| order.birth.clone()).collect();
        let verdicts = self.step_for_verdicts(&Input::Worker(WorkerInput::Spawn(births))).await?;
        for (order, verdict) in orders.into_iter().zip(verdicts) {
            let _ = order.reply.send(verdict.map(|()| order.birth.spec));
        }
        Ok(())
    }

    async fn retry_child(&mut self, order: Order, mut spec: Spec) -> Result<(), Exit> {
        spec.round = self.machine.progress().restarts;
        match self
            .activation
            .runtime
            .store_mail(&spec, Mail::Retry { text: None, config: TaskConfig::of(&spec) }, None)
            .await
        {
            Ok(_) | Err(Error::Unfinished { .. }) => drop(order.reply.send(Ok(spec))),
            Err(Error::TooLate { .. } | Error::ShutDown) => {}
            Err(error) => drop(order.reply.send(Err(error))),
        }
        self.read_inbox().await?;
        self.step(&Input::Changed).await
    }
}

/// A function that has started over gets its children's results again, but not their failures.
fn is_to_be_retried(child: &Row, round: u32) -> bool {
    let has_failed = |reason| matches!(reason, EndReason::Error | EndReason::Killed);
    child.status.is_settled()
        && child.spec.round < round
        && child.progress.outcome.as_ref().is_some_and(|outcome| has_failed(outcome.end_reason))
}

/// A function that hands on a child's lack of budget has the same lack, which no restart would mend.
fn kind_of(error: &BoxError) -> FailureKind {
    let Some(Error::Incomplete { outcome, .. }) = error.downcast_ref() else { return FailureKind::Worker };
    let kind = outcome.error.as_ref().map(|failure| failure.kind);
    kind.filter(|kind| *kind == FailureKind::Budget).unwrap_or(FailureKind::Worker)
}
