//! Starting what a decision calls for. Each call is a task that reports back when nothing of it is left.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use tracing::Instrument;

use super::live::Session;
use super::{Message, Report};
use crate::machine::{CheckOutcome, Effect, Input, ToolOutcome};
use crate::runtime::ledger::Reservation;
use crate::runtime::model_call::{Caller, Returned};
use crate::runtime::{Site, checking, panic_message, spans};
use crate::{CallId, HookContext};

impl Session {
    pub(super) fn start(&mut self, effect: Effect) {
        let (runtime, spec) = (Arc::clone(&self.activation.runtime), Arc::clone(self.machine.spec()));
        if !matches!(effect, Effect::Abort) {
            self.activation.tree.spans.task(&spec);
        }
        match effect {
            Effect::Abort => self.flight.cancel(),
            Effect::CallModel { estimate } if let Some(agent) = runtime.catalog.outside(&spec).cloned() => {
                let site = self.site(None);
                self.call_model(estimate, move |caller, held| caller.delegate(agent, site, held));
            }
            Effect::CallModel { estimate } => self.call_model(estimate, Caller::ask),
            Effect::Compact { cause, window, estimate } => {
                let hooks = HookContext::at(self.site(None));
                self.call_model(estimate, move |caller, held| caller.compact(cause, window, held, hooks));
            }
            Effect::RunTool(call, job) => {
                let (id, span) = (call.id, self.activation.tree.spans.tool(&spec, &call));
                let run = self.site(Some(id)).run(call, job).instrument(span.clone()).boxed();
                let run = run.map(move |outcome| {
                    spans::record_tool(&span, &outcome);
                    Input::Tool(id, outcome)
                });
                // `run` catches a panic in the call; this is for one in dropping a cancelled call.
                self.fly_or(run, move |_| Input::Tool(id, ToolOutcome::Aborted(None)));
            }
            Effect::Check(answer) => {
                let (site, hooks) = (self.site(None), HookContext::at(self.site(None)));
                let check = async move { Input::Check(checking::check(site, hooks, &answer).await) };
                self.fly_or(check, |cause| {
                    Input::Check(CheckOutcome::Refused(format!("the check crashed: {cause}")))
                });
            }
            Effect::GuardTask => {
                let task = self.machine.history().unsent_input().unwrap_or_else(|| spec.task.clone());
                let briefed = self
                    .flight
                    .clone()
                    .run_until_cancelled_owned(HookContext::at(self.site(None)).brief(task).boxed());
                let report = briefed.map(|briefed| match briefed {
                    Some(Ok(briefed)) => Report::Briefed(Box::new(briefed)),
                    Some(Err(refusal)) => Report::landed(Input::TaskGuarded(Err(refusal))),
                    None => Report::landed(Input::Changed),
                });
                self.fly(report, |cause| Report::landed(Input::TaskGuarded(Err(cause))));
            }
            Effect::GuardCall(call) => {
                let (id, hooks) = (call.id, HookContext::at(self.site(Some(call.id))));
                let verdict = self
                    .flight
                    .clone()
                    .run_until_cancelled_owned(async move { hooks.vet_call(&call).await }.boxed());
                let input = verdict.map(move |verdict| {
                    verdict.map_or(Input::Changed, |verdict| Input::CallGuarded(id, verdict))
                });
                self.fly_or(input, move |cause| Input::CallGuarded(id, Err(cause)));
            }
            Effect::GuardMail { receipt, text } => {
                let text =
                    text.as_deref().map(String::from).or_else(|| self.machine.history().unsent_input());
                let screening = HookContext::at(self.site(None)).screen(text.unwrap_or_default()).boxed();
                let input = self.flight.clone().run_until_cancelled_owned(screening).map(move |verdict| {
                    verdict.map_or(Input::Changed, |verdict| Input::MailGuarded(receipt, verdict))
                });
                self.fly_or(input, move |cause| Input::MailGuarded(receipt, Err(cause)));
            }
            Effect::OpenWorktree => {
                let open = async move {
                    let worktrees =
                        runtime.catalog.worktrees.as_ref().ok_or("worktrees are not available here")?;
                    worktrees
                        .open(&spec)
                        .await
                        .map_err(|error| runtime.catalog.secrets.redacted(error.to_string()))
                };
                self.fly_or(open.map(Input::WorktreeOpened), |cause| Input::WorktreeOpened(Err(cause)));
            }
            Effect::CloseWorktree => {
                let close = async move { runtime.catalog.worktrees.as_ref()?.close(&spec).await };
                self.fly_or(close.map(Input::WorktreeClosed), |_| Input::WorktreeClosed(None));
            }
            Effect::RunWorker { checkpoint, instruction } => self.run_function(checkpoint, instruction),
        }
    }

    fn call_model<F: Future<Output = Returned> + Send + 'static>(
        &mut self,
        estimate: u64,
        call: impl FnOnce(Caller, Option<Reservation>) -> F,
    ) {
        let caller = Caller {
            runtime: Arc::clone(&self.activation.runtime),
            tree: Arc::clone(&self.activation.tree),
            spec: Arc::clone(self.machine.spec()),
            setup: Arc::clone(&self.setup),
            history: self.machine.history().clone(),
            failover: self.machine.failover().clone(),
            estimate,
            output_allowance: self.machine.output_allowance(),
            last_key: Arc::clone(&self.last_key),
            cancel: self.flight.clone(),
        };
        let call =
            call(caller, self.take_reservation()).boxed().map(|returned| Report::Model(Box::new(returned)));
        self.fly(call, Report::Panicked);
    }

    fn site(&self, call: Option<CallId>) -> Site {
        Site {
            runtime: Arc::clone(&self.activation.runtime),
            tree: Arc::clone(&self.activation.tree),
            session: self.myself.clone(),
            spec: Arc::clone(self.machine.spec()),
            setup: Arc::clone(&self.setup),
            call,
            memos: Arc::clone(&self.machine.history().memos),
            granted: self.machine.granted(call),
            extras: Default::default(),
            cancel: self.flight.clone(),
        }
    }

    fn fly_or(
        &mut self,
        call: impl Future<Output = Input> + Send + 'static,
        on_panic: impl FnOnce(String) -> Input + Send + 'static,
    ) {
        self.fly(call.map(Report::landed), |cause| Report::landed(on_panic(cause)));
    }

    /// The call's future is gone by the time it reports, so its report means that it has stopped.
    pub(super) fn fly(
        &mut self,
        call: impl Future<Output = Report> + Send + 'static,
        on_panic: impl FnOnce(String) -> Report + Send + 'static,
    ) {
        self.in_flight += 1;
        let myself = self.myself.clone();
        // Unlike an async block, this holds the call once. It drops the call in place before it reports.
        let landed = AssertUnwindSafe(call).catch_unwind().map(move |report| {
            let report = report.unwrap_or_else(|panic| on_panic(panic_message(&*panic).into()));
            let _ = myself.cast(Message::Report(report));
        });
        self.activation.runtime.calls.spawn(self.activation.calls.track_future(landed));
    }
}
