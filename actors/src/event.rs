use serde::{Deserialize, Serialize};

use crate::{
    CallId, CompactionCause, CompactionResult, EndReason, ErrorClass, Outcome, SessionId, Timestamp,
    ToolCall, ToolStatus, Usage, Wait,
};

/// Something that happened in a session. As JSON it is one flat object with a `type`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    #[serde(flatten)]
    pub kind: EventKind,
    /// Where it happened.
    pub session: SessionId,
    /// Its place among the stored events of its tree, counted from 1 with no gaps. Deltas and
    /// updates have none: they are not stored, and a subscriber that falls behind misses them.
    pub seq: Option<u64>,
    /// When it happened.
    pub at: Timestamp,
}

/// The kinds of [`Event`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum EventKind {
    /// The session has work, and needs a slot.
    Queued,
    /// It got a slot.
    Running,
    /// It gave back its slot, to wait.
    Waiting(Wait),
    /// Its task or a message entered its history.
    #[non_exhaustive]
    Received { text: String },
    /// The runtime told the model that its reply was empty, cut off or repeated.
    #[non_exhaustive]
    Nudged { text: String },
    /// A model call began. It closes with `MessageEnd`, `MessageAborted` or `ModelFailed`.
    MessageStart,
    /// A piece of the reply's text arrived.
    #[non_exhaustive]
    MessageDelta { text: String },
    /// A piece of the model's thinking arrived.
    #[non_exhaustive]
    ThinkingDelta { text: String },
    /// The whole reply was recorded.
    #[non_exhaustive]
    MessageEnd { model: String, text: String, thinking: String, calls: Vec<ToolCall>, usage: Usage },
    /// The call was held back or cut short, and its deltas are void.
    MessageAborted,
    /// The call failed, and its deltas are void.
    #[non_exhaustive]
    ModelFailed { model: String, class: ErrorClass, message: String },
    /// A compaction of the history began.
    #[non_exhaustive]
    CompactionStart { cause: CompactionCause },
    /// It is over. The note is what stands for the dropped turns, and the usage is the summary's.
    #[non_exhaustive]
    CompactionEnd {
        result: CompactionResult,
        tokens_before: u64,
        tokens_after: u64,
        note: Option<String>,
        usage: Usage,
    },
    /// A tool call began. Its arguments are in the `MessageEnd` before it.
    #[non_exhaustive]
    ToolStart { call: CallId, name: String },
    /// A running call reported progress.
    #[non_exhaustive]
    ToolUpdate { call: CallId, text: String },
    /// The call was cancelled before it had done anything, and counts as not started.
    #[non_exhaustive]
    ToolPostponed { call: CallId },
    /// A call got its one result.
    #[non_exhaustive]
    ToolEnd { call: CallId, name: String, status: ToolStatus, output: String },
    /// The session spawned `child`. The title is the child's label, or the start of its task.
    #[non_exhaustive]
    Spawned { child: SessionId, title: String },
    /// A steer took effect.
    #[non_exhaustive]
    Steered { text: String },
    /// A later steer, a kill or a failure overtook this steer.
    #[non_exhaustive]
    Superseded { text: String },
    /// A steer, a kill or a failure removed this message before the model saw it.
    #[non_exhaustive]
    Cleared { text: String },
    /// The session heard how `child` ended.
    #[non_exhaustive]
    Announced { child: SessionId, label: Option<String>, outcome: Outcome },
    /// A new task changed its model or its settings.
    #[non_exhaustive]
    Reconfigured { model: String },
    /// It was found cut short while it held a slot, and goes on.
    Restarted,
    /// The supervisor shut down cleanly.
    Suspended,
    /// It will end for this reason, once its calls have stopped and its children have ended.
    #[non_exhaustive]
    Ending { end_reason: EndReason },
    /// It finished a task, and stays open.
    Idle(Outcome),
    /// It got a new task while idle.
    Reopened,
    /// It ended.
    Ended(Outcome),
}
