//! Builds the log of an imported session, with the records that the machine would have written for it.

use std::sync::Arc;

use super::record::{Compaction, HistoryEdit, Record, ReopenCause};
use super::state::LastMessage;
use super::{Machine, summary};
use crate::limits::{MAX_CALLS_PER_REPLY, MAX_IMAGES, MAX_REPLY_BYTES, MAX_RESULT_BYTES, MAX_TEXT_BYTES};
use crate::text::clip;
use crate::traits::tool::ToolExtras;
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

/// Applies each record to a real [`Machine`], so that the resulting log is always valid.
pub(crate) struct LogBuilder<'a> {
    machine: Machine,
    secrets: &'a Secrets,
    now: Timestamp,
    records: Vec<Record>,
    pub(crate) commits: Vec<ImportedCommit>,
}

impl<'a> LogBuilder<'a> {
    pub(crate) fn new(spec: Spec, steps: Vec<(Timestamp, ImportedStep)>, secrets: &'a Secrets) -> Self {
        let now = spec.created_at;
        let machine = Machine::new(spec);
        let mut builder = Self { machine, secrets, now, records: Vec::new(), commits: Vec::new() };
        builder.record(Record::Started { deadline: None });
        builder.advance_to(now);
        for (at, step) in steps {
            builder.advance_to(at);
            match step {
                ImportedStep::Told { text, images } => builder.add_message(text, images),
                ImportedStep::Replied { model, reply } => builder.reply(model, reply),
                ImportedStep::ToolEnded { index, output, images } => {
                    builder.add_result(index, output, images)
                }
                ImportedStep::Summarised(summary) => builder.summarise(&summary),
            }
        }
        builder
    }

    /// Ends the session and returns its final commit, which is not added to `commits`.
    pub(crate) fn settle(
        &mut self,
        at: Timestamp,
        end_reason: EndReason,
        failure: Option<(FailureKind, String)>,
    ) -> ImportedCommit {
        self.close_calls();
        self.advance_to(at);
        let error = failure.map(|(kind, message)| Failure::new(kind, self.clean(message, MAX_RESULT_BYTES)));
        let end_reason = if error.is_some() { EndReason::Error } else { end_reason };
        let outcome =
            Outcome::new(end_reason, error, self.machine.state.task.last_text.as_deref().map(Into::into));
        let stays_open = self.machine.spec.stays_open;
        self.record(if stays_open { Record::Idled(outcome) } else { Record::Ended(outcome) });
        self.take_commit()
    }

    fn record(&mut self, record: Record) {
        self.machine.apply(&record, self.now);
        self.records.push(record);
    }

    fn take_commit(&mut self) -> ImportedCommit {
        ImportedCommit {
            at: self.now,
            records: std::mem::take(&mut self.records),
            status: self.machine.status(),
            progress: self.machine.progress().clone(),
        }
    }

    /// Closes the current commit and moves the clock forward. Time never runs backwards in a log.
    fn advance_to(&mut self, at: Timestamp) {
        if !self.records.is_empty() {
            let commit = self.take_commit();
            self.commits.push(commit);
        }
        self.now = self.now.max(at);
    }

    /// Redacts before truncating, because a cut could otherwise leave half of a key behind.
    fn clean(&self, text: String, bytes: usize) -> String {
        clip(&self.secrets.redacted(text), bytes)
    }

    fn add_message(&mut self, text: String, mut images: Vec<Image>) {
        let text = match (text.trim().is_empty(), images.is_empty()) {
            (true, true) => return,
            (true, false) => "[An image is attached.]".into(),
            (false, _) => self.clean(text, MAX_TEXT_BYTES),
        };
        self.close_calls();
        // A message that follows an answer starts a new task.
        if self.machine.state.last == LastMessage::Answer && self.machine.spec.stays_open {
            self.reopen();
        }
        images.truncate(MAX_IMAGES);
        self.record(Record::Received { text, images, receipt: None, trigger: None });
    }

    /// Makes the next message the task, which compaction never removes.
    fn reopen(&mut self) {
        self.record(Record::Reopened(ReopenCause::Task));
        self.record(Record::Started { deadline: None });
    }

    fn reply(&mut self, model: String, reply: Reply) {
        self.close_calls();
        if self.machine.state.last == LastMessage::Nothing {
            self.add_message(NO_START.into(), Vec::new());
        }
        let estimate = self.machine.state.context_tokens;
        let number = self.machine.state.replies;
        let output_tokens = estimate_message(reply.bytes(), 0);
        let usage = match reply.usage.total() {
            0 => Usage { input_tokens: estimate, output_tokens, ..Usage::default() },
            _ => reply.usage,
        };
        let calls = reply.calls.into_iter().take(MAX_CALLS_PER_REPLY).zip(0..).map(|(call, index)| {
            let name = self.clean(call.name, MAX_RESULT_BYTES);
            let arguments = self.clean(call.arguments, MAX_REPLY_BYTES);
            Arc::new(ToolCall { id: CallId::new(number, index), name, arguments })
        });
        let replied = Record::Replied {
            calls: calls.collect(),
            model: self.clean(model, MAX_RESULT_BYTES),
            text: self.clean(reply.text, MAX_REPLY_BYTES).into(),
            thinking: self.clean(reply.thinking, MAX_REPLY_BYTES),
            native: None,
            native_refused: false,
            cut_off: false,
            call_as_text: false,
            usage,
            cost: None,
        };
        self.record(Record::Requested { estimate });
        self.record(replied);
    }

    fn add_result(&mut self, index: usize, output: Result<String, String>, images: Vec<Image>) {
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
        let extras = ToolExtras { images, ..ToolExtras::default() };
        self.record(Record::ToolStarted { call, name: name.clone(), replay_safe: false });
        self.record(Record::tool_ended(call, name, status, output, extras));
    }

    fn close_calls(&mut self) {
        while let Some(call) = self.machine.state.calls.keys().next().copied() {
            self.end_call(call, ToolStatus::Unknown, NO_RESULT.into(), Vec::new());
        }
    }

    /// The summary is added as a new task, because a compaction always keeps the current one.
    fn summarise(&mut self, summary: &str) {
        self.close_calls();
        self.reopen();
        let cut = self.machine.history.messages.len();
        let tokens_before = self.machine.state.context_tokens;
        self.add_message(summary::note(Some(summary), &[], "", 0), Vec::new());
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
