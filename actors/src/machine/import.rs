//! The records of a session that took place elsewhere, as this machine would have written them.

use std::sync::Arc;

use super::HistoryEdit;
use super::record::Reopening;
use super::state::LastMessage;
use super::summary;
use super::{Compaction, Machine, Record};
use crate::limits::{MAX_CALLS_PER_REPLY, MAX_IMAGES, MAX_REPLY_BYTES, MAX_RESULT_BYTES, MAX_TEXT_BYTES};
use crate::text::clip;
use crate::types::imported::ImportedStep;
use crate::types::message::estimate_message;
use crate::types::secrets::Secrets;
use crate::{
    CallId, CompactionCause, CompactionResult, EndReason, Failure, FailureKind, Image, Outcome, Progress,
    Reply, Spec, Spend, Status, Timestamp, ToolCall, ToolStatus, Usage,
};

const NO_START: &str = "[Runtime] The start of this conversation is missing.";
const NO_RESULT: &str = "Outcome unknown: no result of this call was recorded. Check before you repeat it.";

/// The records of one commit, and the session's row after them.
#[derive(Clone, Debug)]
pub(crate) struct ImportedCommit {
    pub(crate) at: Timestamp,
    pub(crate) records: Vec<Record>,
    pub(crate) status: Status,
    pub(crate) progress: Progress,
}

pub(crate) struct LogBuilder<'a> {
    machine: Machine,
    secrets: &'a Secrets,
    now: Timestamp,
    records: Vec<Record>,
    pub(crate) commits: Vec<ImportedCommit>,
}

impl<'a> LogBuilder<'a> {
    pub(crate) fn new(spec: Spec, steps: Vec<(Timestamp, ImportedStep)>, secrets: &'a Secrets) -> Self {
        let (now, machine) = (spec.created_at, Machine::new(spec));
        let mut chronicle = Self { machine, secrets, now, records: Vec::new(), commits: Vec::new() };
        chronicle.record(Record::Started { deadline: None });
        chronicle.turn_to(now);
        for (at, step) in steps {
            chronicle.turn_to(at);
            match step {
                ImportedStep::Told { text, images } => chronicle.tell(text, images),
                ImportedStep::Replied { model, reply } => chronicle.reply(model, reply),
                ImportedStep::ToolEnded { index, output, images } => {
                    chronicle.take_result(index, output, images)
                }
                ImportedStep::Summarised(summary) => chronicle.summarise(&summary),
            }
        }
        chronicle
    }

    /// The last passage, which is not among the others.
    pub(crate) fn settle(
        &mut self,
        at: Timestamp,
        end_reason: EndReason,
        failure: Option<(FailureKind, String)>,
    ) -> ImportedCommit {
        self.close_calls();
        self.turn_to(at);
        let error =
            failure.map(|(kind, message)| Failure { kind, message: self.clean(message, MAX_RESULT_BYTES) });
        let end_reason = if error.is_some() { EndReason::Error } else { end_reason };
        let outcome =
            Outcome::new(end_reason, error, self.machine.state.task.said.as_deref().map(Into::into));
        self.record(if self.machine.spec.stays_open {
            Record::Idled(outcome)
        } else {
            Record::Ended(outcome)
        });
        self.passage()
    }

    fn record(&mut self, record: Record) {
        self.machine.apply(&record, self.now);
        self.records.push(record);
    }

    fn passage(&mut self) -> ImportedCommit {
        let (status, progress) = (self.machine.status(), self.machine.progress().clone());
        ImportedCommit { at: self.now, records: std::mem::take(&mut self.records), status, progress }
    }

    /// Time never runs backwards in a log.
    fn turn_to(&mut self, at: Timestamp) {
        if !self.records.is_empty() {
            let passage = self.passage();
            self.commits.push(passage);
        }
        self.now = self.now.max(at);
    }

    /// In this order, or a cut could leave half a key.
    fn clean(&self, text: String, bytes: usize) -> String {
        clip(&self.secrets.redacted(text), bytes)
    }

    fn tell(&mut self, text: String, mut images: Vec<Image>) {
        let text = match (text.trim().is_empty(), images.is_empty()) {
            (true, true) => return,
            (true, false) => "[An image is attached.]".into(),
            (false, _) => self.clean(text, MAX_TEXT_BYTES),
        };
        self.close_calls();
        // An answer is the result only of what came before it.
        if self.machine.state.last == LastMessage::Answer && self.machine.spec.stays_open {
            self.reopen();
        }
        images.truncate(MAX_IMAGES);
        self.record(Record::Received { text, images, receipt: None, trigger: None });
    }

    /// The next message is then the task, which no compaction touches.
    fn reopen(&mut self) {
        self.record(Record::Reopened(Reopening::Task));
        self.record(Record::Started { deadline: None });
    }

    fn reply(&mut self, model: String, reply: Reply) {
        self.close_calls();
        if self.machine.state.last == LastMessage::Nothing {
            self.tell(NO_START.into(), Vec::new());
        }
        let (estimate, number) = (self.machine.state.context_tokens, self.machine.state.replies);
        let output_tokens = estimate_message(reply.bytes(), 0);
        let usage = match reply.usage.total() {
            0 => Usage { input_tokens: estimate, output_tokens, ..Usage::default() },
            _ => reply.usage,
        };
        let calls = reply.calls.into_iter().take(MAX_CALLS_PER_REPLY).zip(0..).map(|(call, index)| {
            let (name, arguments) =
                (self.clean(call.name, MAX_RESULT_BYTES), self.clean(call.arguments, MAX_REPLY_BYTES));
            Arc::new(ToolCall { id: CallId::new(number, index), name, arguments })
        });
        let replied = Record::Replied {
            calls: calls.collect(),
            model: self.clean(model, MAX_RESULT_BYTES),
            text: self.clean(reply.text, MAX_REPLY_BYTES).into(),
            thinking: self.clean(reply.thinking, MAX_REPLY_BYTES),
            native: None,
            cut_off: false,
            usage,
            cost: None,
        };
        self.record(Record::Requested { estimate });
        self.record(replied);
    }

    fn take_result(&mut self, index: usize, output: Result<String, String>, images: Vec<Image>) {
        let (Some(number), Ok(index)) = (self.machine.state.replies.checked_sub(1), index.try_into()) else {
            return;
        };
        let status = if output.is_ok() { ToolStatus::Ok } else { ToolStatus::Error };
        let (Ok(output) | Err(output)) = output;
        self.end_call(CallId::new(number, index), status, output, images);
    }

    fn end_call(&mut self, call: CallId, status: ToolStatus, output: String, mut images: Vec<Image>) {
        let Some(name) = self.machine.state.calls.get(&call).map(|open| open.call.name.clone()) else {
            return;
        };
        let output = self.clean(output, MAX_RESULT_BYTES);
        images.truncate(MAX_IMAGES);
        let (memos, presented) = Default::default();
        self.record(Record::ToolStarted { call, name: name.clone(), replay_safe: false });
        self.record(Record::ToolEnded { call, name, status, output, images, memos, presented });
    }

    fn close_calls(&mut self) {
        while let Some(call) = self.machine.state.calls.keys().next().copied() {
            self.end_call(call, ToolStatus::Unknown, NO_RESULT.into(), Vec::new());
        }
    }

    /// The summary comes as a task, since a compaction would keep any earlier one.
    fn summarise(&mut self, summary: &str) {
        self.close_calls();
        self.reopen();
        let (cut, tokens_before) = (self.machine.history.messages.len(), self.machine.state.context_tokens);
        self.tell(summary::note(Some(summary), &[], "", 0), Vec::new());
        let edit = HistoryEdit { cut, ..HistoryEdit::default() };
        let compacted = Record::Compacted(Compaction {
            result: CompactionResult::Summarised,
            tokens_after: edit.tokens(&self.machine.history),
            edit: Some(edit),
            ..Compaction::aborted(tokens_before, Spend::default())
        });
        self.record(Record::Compacting { cause: CompactionCause::Requested });
        self.record(compacted);
    }
}
