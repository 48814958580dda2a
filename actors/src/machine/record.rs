use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Remedy, Setup};
use crate::compaction::Edit;
use crate::store::{Entry, StoreError};
use crate::{
    CallId, CompactionCause, CompactionResult, ErrorClass, Event, EventKind, Image, Outcome, SessionId,
    Timestamp, ToolCall, ToolStatus, Usage, Wait,
};

/// A fact in a session's log. Its JSON is part of the stored format: add variants and optional
/// fields, and never change or remove one. Each record is exactly one event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Record {
    Queued,
    Running,
    /// The first slot of a task.
    Started {
        deadline: Option<Timestamp>,
    },
    Waiting(Wait),
    Received {
        text: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        images: Vec<Image>,
    },
    Nudged(Nudge),
    Requested {
        estimate: u64,
    },
    Replied {
        model: String,
        text: Arc<str>,
        calls: Vec<Arc<ToolCall>>,
        #[serde(default, skip_serializing_if = "String::is_empty")]
        thinking: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        native: Option<String>,
        cut_off: bool,
        usage: Usage,
    },
    /// `spent_turn` is false where the same call will be made again.
    Abandoned {
        assumed: u64,
        spent_turn: bool,
    },
    ModelFailed {
        model: String,
        class: ErrorClass,
        message: String,
        remedy: Remedy,
        assumed: u64,
    },
    Compacting {
        cause: CompactionCause,
    },
    Compacted(Compaction),
    ToolStarted {
        call: CallId,
        name: String,
        replay_safe: bool,
    },
    ToolPostponed {
        call: CallId,
    },
    ToolEnded {
        call: CallId,
        name: String,
        status: ToolStatus,
        output: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        images: Vec<Image>,
    },
    Spawned {
        child: SessionId,
        title: String,
    },
    Steered {
        text: String,
    },
    Superseded {
        text: String,
    },
    Cleared {
        text: String,
    },
    Announced {
        child: SessionId,
        label: Option<String>,
        outcome: Outcome,
    },
    Reconfigured(Setup),
    Restarted,
    Suspended,
    Ending(Outcome),
    Idled(Outcome),
    Reopened,
    Ended(Outcome),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Compaction {
    pub(crate) result: CompactionResult,
    pub(crate) edit: Option<Edit>,
    pub(crate) tokens_before: u64,
    pub(crate) tokens_after: u64,
    pub(crate) usage: Usage,
    pub(crate) assumed: u64,
}

impl Compaction {
    pub(super) fn aborted(tokens: u64, assumed: u64) -> Self {
        let (result, usage) = (CompactionResult::Aborted, Usage::default());
        Self { result, edit: None, tokens_before: tokens, tokens_after: tokens, usage, assumed }
    }
}

/// What was wrong with the model's last reply.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Nudge {
    Empty,
    CutOff,
    Repeating,
}

impl Nudge {
    pub(super) fn text(self) -> &'static str {
        match self {
            Self::Empty => "[Runtime] Your reply was empty. Call a tool, or give your answer now.",
            Self::CutOff => {
                "[Runtime] Your reply was cut off by the output limit, and no tool call in it ran. \
                 Give it again, whole but shorter, or work in smaller steps."
            }
            Self::Repeating => {
                "[Runtime] You are repeating calls that give the same results. Try something else, \
                 wait with sessions_yield if you have subagents, or answer. If this goes on you will be stopped."
            }
        }
    }
}

impl Record {
    pub(crate) fn decode(entry: &Entry) -> Result<Vec<Self>, StoreError> {
        serde_json::from_str(&entry.records)
            .map_err(|cause| StoreError::damaged("log", entry.session, &cause))
    }

    /// The events of one commit, whose last record is numbered `seq`.
    pub(crate) fn events(
        records: &[Self],
        session: SessionId,
        seq: u64,
        at: Timestamp,
    ) -> impl Iterator<Item = Event> {
        let first = (seq + 1).saturating_sub(records.len() as u64);
        records.iter().zip(first..).map(move |(record, seq)| Event {
            kind: record.clone().into(),
            session,
            seq: Some(seq),
            at,
        })
    }
}

impl From<Record> for EventKind {
    fn from(record: Record) -> Self {
        match record {
            Record::Queued => Self::Queued,
            Record::Running | Record::Started { .. } => Self::Running,
            Record::Waiting(wait) => Self::Waiting(wait),
            Record::Received { text, .. } => Self::Received { text },
            Record::Nudged(nudge) => Self::Nudged { text: nudge.text().into() },
            Record::Requested { .. } => Self::MessageStart,
            Record::Replied { model, text, thinking, calls, usage, .. } => Self::MessageEnd {
                model,
                thinking,
                text: text.to_string(),
                calls: calls.into_iter().map(Arc::unwrap_or_clone).collect(),
                usage,
            },
            Record::Abandoned { .. } => Self::MessageAborted,
            Record::ModelFailed { model, class, message, .. } => Self::ModelFailed { model, class, message },
            Record::Compacting { cause } => Self::CompactionStart { cause },
            Record::Compacted(Compaction { result, edit, tokens_before, tokens_after, usage, .. }) => {
                Self::CompactionEnd {
                    result,
                    tokens_before,
                    tokens_after,
                    note: edit.and_then(|edit| edit.note),
                    usage,
                }
            }
            Record::ToolStarted { call, name, .. } => Self::ToolStart { call, name },
            Record::ToolEnded { call, name, status, output, .. } => {
                Self::ToolEnd { call, name, status, output }
            }
            Record::ToolPostponed { call } => Self::ToolPostponed { call },
            Record::Spawned { child, title } => Self::Spawned { child, title },
            Record::Steered { text } => Self::Steered { text },
            Record::Superseded { text } => Self::Superseded { text },
            Record::Cleared { text } => Self::Cleared { text },
            Record::Announced { child, label, outcome } => Self::Announced { child, label, outcome },
            Record::Reconfigured(setup) => Self::Reconfigured { model: setup.model },
            Record::Restarted => Self::Restarted,
            Record::Suspended => Self::Suspended,
            Record::Ending(outcome) => Self::Ending { end_reason: outcome.end_reason },
            Record::Idled(outcome) => Self::Idle(outcome),
            Record::Reopened => Self::Reopened,
            Record::Ended(outcome) => Self::Ended(outcome),
        }
    }
}
