//! Background commands, which keep running after their call until a steer or the end of the task revokes their lease.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::process::ChildStdin;
use tokio::sync::{Notify, watch};

use super::denial_hints::{DenialHints, with_status};
use crate::sandbox::{ExitReason, Output, Process};
use crate::{BoxError, SessionId, Term, ToolContext};

const MAX_RUNNING: usize = 16;
const MAX_LISTED: usize = 64;
const KEPT_BYTES: usize = 1 << 20;

#[derive(Debug, Default)]
pub(super) struct BackgroundCommands(Mutex<HashMap<SessionId, Vec<Arc<BackgroundCommand>>>>);

#[derive(Debug)]
pub(super) struct BackgroundCommand {
    pub(super) id: String,
    pub(super) command: String,
    pub(super) stdin: tokio::sync::Mutex<Option<ChildStdin>>,
    pub(super) output_log: watch::Sender<OutputLog>,
    pub(super) input_needs_approval: bool,
    hints: DenialHints,
    stop: Notify,
}

#[derive(Debug, Default)]
pub(super) struct OutputLog {
    /// The most recent output.
    pub(super) bytes: VecDeque<u8>,
    pub(super) lines_dropped: usize,
    /// How many bytes have come since the last poll, including any that were dropped.
    pub(super) unread: usize,
    pub(super) exit_reason: Option<ExitReason>,
}

impl BackgroundCommands {
    pub(super) fn of(&self, cx: &ToolContext) -> Vec<Arc<BackgroundCommand>> {
        self.0.lock().get(&cx.session().id).cloned().unwrap_or_default()
    }

    pub(super) fn forget(&self, id: &str, cx: &ToolContext) {
        self.0.lock().entry(cx.session().id).and_modify(|list| list.retain(|background| background.id != id));
    }

    pub(super) fn ensure_capacity(&self, cx: &ToolContext) -> Result<(), BoxError> {
        let (over, running): (Vec<_>, Vec<_>) =
            self.of(cx).into_iter().partition(|it| it.exit_reason().is_some());
        if running.len() >= MAX_RUNNING {
            return Err(format!(
                "You have the most commands in the background, {MAX_RUNNING}. Kill one first."
            )
            .into());
        }
        if over.len() + running.len() >= MAX_LISTED
            && let Some(oldest) = over.first()
        {
            self.forget(&oldest.id, cx);
        }
        Ok(())
    }

    pub(super) fn adopt(
        self: &Arc<Self>,
        mut process: Process,
        command: String,
        limit: Duration,
        hints: DenialHints,
        input_needs_approval: bool,
        cx: &ToolContext,
    ) -> Arc<BackgroundCommand> {
        let session = cx.session().id;
        let background = Arc::new(BackgroundCommand {
            id: cx.call().to_string(),
            command,
            stdin: process.stdin.take().into(),
            output_log: watch::Sender::default(),
            input_needs_approval,
            hints,
            stop: Notify::new(),
        });
        let mut all = self.0.lock();
        let list = all.entry(session).or_insert_with(|| {
            let all = Arc::clone(self);
            let task = cx.lease(Term::Task);
            tokio::spawn(async move {
                task.revoked().await;
                all.0.lock().remove(&session);
            });
            Vec::new()
        });
        list.push(Arc::clone(&background));

        let own = Arc::clone(&background);
        let work = cx.lease(Term::Work);
        tokio::spawn(async move {
            let stop = async {
                tokio::select! {
                    () = work.revoked() => {}
                    () = own.stop.notified() => {}
                }
            };
            let append = |_, bytes: &[u8]| own.output_log.send_modify(|log| log.push(bytes));
            let exit_reason = process.finish(limit, stop, append).await.unwrap_or(ExitReason::Stopped);
            own.output_log.send_modify(|log| log.exit_reason = Some(exit_reason));
            *own.stdin.lock().await = None;
        });
        background
    }
}

impl OutputLog {
    fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
        self.unread += bytes.len();
        let dropped = self.bytes.drain(..self.bytes.len().saturating_sub(KEPT_BYTES));
        self.lines_dropped += dropped.filter(|byte| *byte == b'\n').count();
    }

    fn take_unread(&mut self) -> String {
        let unread = std::mem::take(&mut self.unread);
        let mut output = Output::default();
        let lost = unread.saturating_sub(self.bytes.len());
        if lost > 0 {
            output.push(format!("[{lost} bytes left out]\n").as_bytes());
        }
        let start = self.bytes.len().saturating_sub(unread);
        output.push(&self.bytes.make_contiguous()[start..]);
        output.into_text()
    }
}

impl BackgroundCommand {
    pub(super) fn exit_reason(&self) -> Option<ExitReason> {
        self.output_log.borrow().exit_reason
    }

    /// Waits until the command ends or `is_enough` holds, for at most `max_wait`.
    pub(super) async fn wait(
        &self,
        max_wait: Duration,
        is_enough: impl Fn(&OutputLog) -> bool,
        cx: &ToolContext,
    ) {
        let mut output_log = self.output_log.subscribe();
        let enough =
            async { drop(output_log.wait_for(|log| log.exit_reason.is_some() || is_enough(log)).await) };
        tokio::select! {
            _ = tokio::time::timeout(max_wait, enough) => {}
            () = cx.cancelled() => {}
        }
    }

    pub(super) async fn kill(&self) {
        self.stop.notify_one();
        let _ = self.output_log.subscribe().wait_for(|output_log| output_log.exit_reason.is_some()).await;
    }

    fn take_new_output(&self) -> (String, Option<ExitReason>) {
        let mut new_output = Default::default();
        self.output_log
            .send_modify(|output_log| new_output = (output_log.take_unread(), output_log.exit_reason));
        new_output
    }

    /// Returns the output since the last report, and the command's state.
    pub(super) fn report(&self) -> String {
        match self.take_new_output() {
            (output, Some(exit_reason)) => self.hints.report(&output, exit_reason),
            (output, None) => with_status(&output, format!("Still running, with the sessionId {}.", self.id)),
        }
    }

    pub(super) async fn first_report(
        &self,
        max_wait: Duration,
        cx: &ToolContext,
    ) -> Result<String, BoxError> {
        self.wait(max_wait, |_| false, cx).await;
        match self.exit_reason() {
            Some(exit_reason) => self.hints.outcome(self.take_new_output().0, exit_reason),
            None => Ok(self.report()),
        }
    }
}
