use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Setup;
use crate::store::{Entry, StoreError};
use crate::{
    CallId, ErrorClass, Event, EventKind, Outcome, SessionId, Timestamp, ToolCall, ToolStatus, Usage, Wait,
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
    },
    Nudged(Nudge),
    Requested {
        estimate: u64,
    },
    Replied {
        text: Arc<str>,
        calls: Vec<Arc<ToolCall>>,
        cut_off: bool,
        usage: Usage,
    },
    /// `spent_turn` is false where the same call will be made again.
    Abandoned {
        assumed: u64,
        spent_turn: bool,
    },
    ModelFailed {
        class: ErrorClass,
        message: String,
        assumed: u64,
    },
    ToolStarted {
        call: CallId,
        name: String,
        replay_safe: bool,
    },
    ToolEnded {
        call: CallId,
        name: String,
        status: ToolStatus,
        output: String,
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
            Record::Received { text } => Self::Received { text },
            Record::Nudged(nudge) => Self::Nudged { text: nudge.text().into() },
            Record::Requested { .. } => Self::MessageStart,
            Record::Replied { text, calls, usage, .. } => Self::MessageEnd {
                text: text.to_string(),
                calls: calls.into_iter().map(Arc::unwrap_or_clone).collect(),
                usage,
            },
            Record::Abandoned { .. } => Self::MessageAborted,
            Record::ModelFailed { class, message, .. } => Self::ModelFailed { class, message },
            Record::ToolStarted { call, name, .. } => Self::ToolStart { call, name },
            Record::ToolEnded { call, name, status, output } => Self::ToolEnd { call, name, status, output },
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
