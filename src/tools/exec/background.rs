//! Commands that go on after their call, each under a lease that a steer or the end of the task revokes.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::process::ChildStdin;
use tokio::sync::{Notify, watch};

use super::Hints;
use crate::sandbox::{Ending, Output, Process};
use crate::{BoxError, SessionId, Term, ToolContext};

const MAX_RUNNING: usize = 16;
const MAX_LISTED: usize = 64;
const KEPT_BYTES: usize = 1 << 20;

#[derive(Debug, Default)]
pub(super) struct Backgrounds(Mutex<HashMap<SessionId, Vec<Arc<Background>>>>);

#[derive(Debug)]
pub(super) struct Background {
    pub(super) id: String,
    pub(super) command: String,
    pub(super) stdin: tokio::sync::Mutex<Option<ChildStdin>>,
    pub(super) printed: watch::Sender<Printed>,
    pub(super) input_needs_approval: bool,
    hints: Hints,
    stop: Notify,
}

#[derive(Debug, Default)]
pub(super) struct Printed {
    /// The end of it.
    pub(super) bytes: VecDeque<u8>,
    pub(super) lines_dropped: usize,
    /// The bytes since the last poll, kept or not.
    pub(super) unread: usize,
    pub(super) ending: Option<Ending>,
}

impl Backgrounds {
    pub(super) fn of(&self, cx: &ToolContext) -> Vec<Arc<Background>> {
        self.0.lock().get(&cx.session().id).cloned().unwrap_or_default()
    }

    pub(super) fn forget(&self, id: &str, cx: &ToolContext) {
        self.0.lock().entry(cx.session().id).and_modify(|list| list.retain(|background| background.id != id));
    }

    pub(super) fn make_room(&self, cx: &ToolContext) -> Result<(), BoxError> {
        let (over, running): (Vec<_>, Vec<_>) = self.of(cx).into_iter().partition(|it| it.ending().is_some());
        if running.len() >= MAX_RUNNING {
            return Err(format!(
                "You have the most commands in the background, {MAX_RUNNING}. Kill one first."
            )
            .into());
        }
        over.first()
            .filter(|_| over.len() + running.len() >= MAX_LISTED)
            .inspect(|oldest| self.forget(&oldest.id, cx));
        Ok(())
    }

    pub(super) fn adopt(
        self: &Arc<Self>,
        mut process: Process,
        command: String,
        limit: Duration,
        hints: Hints,
        input_needs_approval: bool,
        cx: &ToolContext,
    ) -> Arc<Background> {
        let (id, stdin, session) = (cx.call().to_string(), process.stdin.take().into(), cx.session().id);
        let background = Arc::new(Background {
            id,
            command,
            stdin,
            printed: watch::Sender::default(),
            input_needs_approval,
            hints,
            stop: Notify::new(),
        });
        let mut all = self.0.lock();
        let list = all.entry(session).or_insert_with(|| {
            let (all, task) = (Arc::clone(self), cx.lease(Term::Task));
            tokio::spawn(async move {
                task.revoked().await;
                all.0.lock().remove(&session);
            });
            Vec::new()
        });
        list.push(Arc::clone(&background));

        let (own, work) = (Arc::clone(&background), cx.lease(Term::Work));
        tokio::spawn(async move {
            let stop = async {
                tokio::select! {
                    () = work.revoked() => {}
                    () = own.stop.notified() => {}
                }
            };
            let ending = process
                .finish(limit, stop, |_, bytes| own.printed.send_modify(|printed| printed.push(bytes)))
                .await;
            own.printed.send_modify(|printed| printed.ending = Some(ending.unwrap_or(Ending::Stopped)));
            *own.stdin.lock().await = None;
        });
        background
    }
}

impl Printed {
    fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
        self.unread += bytes.len();
        let dropped = self.bytes.drain(..self.bytes.len().saturating_sub(KEPT_BYTES));
        self.lines_dropped += dropped.filter(|byte| *byte == b'\n').count();
    }

    fn take_unread(&mut self) -> String {
        let (unread, mut output) = (std::mem::take(&mut self.unread), Output::default());
        let lost = unread.saturating_sub(self.bytes.len());
        if lost > 0 {
            output.push(format!("[{lost} bytes left out]\n").as_bytes());
        }
        let start = self.bytes.len().saturating_sub(unread);
        output.push(&self.bytes.make_contiguous()[start..]);
        output.into_text()
    }
}

impl Background {
    pub(super) fn ending(&self) -> Option<Ending> {
        self.printed.borrow().ending
    }

    /// Waits until it has ended or `is_enough`, for so long at most.
    pub(super) async fn wait(
        &self,
        patience: Duration,
        is_enough: impl Fn(&Printed) -> bool,
        cx: &ToolContext,
    ) {
        let mut printed = self.printed.subscribe();
        let enough =
            async { drop(printed.wait_for(|printed| printed.ending.is_some() || is_enough(printed)).await) };
        tokio::select! {
            _ = tokio::time::timeout(patience, enough) => {}
            () = cx.cancelled() => {}
        }
    }

    pub(super) async fn kill(&self) {
        self.stop.notify_one();
        let _ = self.printed.subscribe().wait_for(|printed| printed.ending.is_some()).await;
    }

    fn take_news(&self) -> (String, Option<Ending>) {
        let mut news = Default::default();
        self.printed.send_modify(|printed| news = (printed.take_unread(), printed.ending));
        news
    }

    /// What is new since the last report.
    pub(super) fn report(&self) -> String {
        match self.take_news() {
            (output, Some(ending)) => self.hints.report(&output, ending),
            (output, None) => {
                format!("{}\n[Still running, with the sessionId {}.]", output.trim_end(), self.id)
                    .trim_start_matches('\n')
                    .into()
            }
        }
    }

    pub(super) async fn first_report(
        &self,
        patience: Duration,
        cx: &ToolContext,
    ) -> Result<String, BoxError> {
        self.wait(patience, |_| false, cx).await;
        match self.ending() {
            Some(ending) => self.hints.verdict(self.take_news().0, ending),
            None => Ok(self.report()),
        }
    }
}
