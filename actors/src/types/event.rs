use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    CallId, CompactionCause, CompactionResult, Consent, EndReason, ErrorClass, Image, Money, Outcome,
    Permission, SessionId, Settings, Timestamp, ToolCall, ToolStatus, Usage, Wait, Worktree,
};

/// Something that happened in a session. As JSON it is one flat object with a `type`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    #[serde(flatten)]
    pub kind: EventKind,
    /// Where it happened.
    pub session: SessionId,
    /// Its place among the stored events of its tree, counted from 1, with gaps only where sessions were deleted. Deltas and
    /// updates have none: they are not stored, and a subscriber that falls behind misses them.
    pub seq: Option<u64>,
    /// When it happened.
    pub at: Timestamp,
}

/// The kinds of [`Event`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum EventKind {
    /// The session has work, and needs a slot.
    #[non_exhaustive]
    Queued,
    /// It got a slot.
    #[non_exhaustive]
    Running,
    /// It gave back its slot, to wait.
    Waiting(Wait),
    /// Its task or a message entered its history.
    #[non_exhaustive]
    Received {
        text: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        images: Vec<Image>,
        receipt: Option<u64>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        trigger: Option<String>,
    },
    /// Its hooks have set the version of its prompt for this task, and perhaps another model.
    #[non_exhaustive]
    Briefed { version: Option<String>, model: Option<String> },
    /// A hook's context entered its history.
    #[non_exhaustive]
    Informed { text: String },
    /// The guards let a call through, with these arguments if they changed them.
    #[non_exhaustive]
    Vetted { call: CallId, arguments: Option<String> },
    /// An outside agent took up the work, in a session of its own.
    #[non_exhaustive]
    Attached { outside_session: String },
    /// It began with so many messages of its parent's history.
    #[non_exhaustive]
    Forked { messages: usize },
    /// The runtime told the model that its reply was of no use, or that its time or turns run out.
    #[non_exhaustive]
    Nudged { text: String },
    /// A model call began. It closes with `MessageEnd`, `MessageAborted` or `ModelFailed`.
    #[non_exhaustive]
    MessageStart,
    /// A piece of the reply's text arrived. The offset is the bytes before it, by which a missed piece shows.
    #[non_exhaustive]
    MessageDelta { text: String, offset: usize },
    /// A piece of the model's thinking arrived.
    #[non_exhaustive]
    ThinkingDelta { text: String, offset: usize },
    /// The whole reply was recorded. It has no cost where the price is unknown.
    #[non_exhaustive]
    MessageEnd {
        model: String,
        text: String,
        thinking: String,
        calls: Vec<ToolCall>,
        usage: Usage,
        cost: Option<Money>,
    },
    /// The call was held back or cut short, and its deltas are void.
    #[non_exhaustive]
    MessageAborted,
    /// The call failed, and its deltas are void.
    #[non_exhaustive]
    ModelFailed { model: String, class: ErrorClass, message: String },
    /// A compaction of the history began.
    #[non_exhaustive]
    CompactionStart { cause: CompactionCause },
    /// It is over. The note is what stands for the dropped turns, the usage is the summary's, and the
    /// failure says why there is no summary.
    #[non_exhaustive]
    CompactionEnd {
        result: CompactionResult,
        failure: Option<String>,
        tokens_before: u64,
        tokens_after: u64,
        note: Option<String>,
        usage: Usage,
        cost: Option<Money>,
    },
    /// A tool call began. Its arguments are in the `MessageEnd` before it.
    #[non_exhaustive]
    ToolStart { call: CallId, name: String },
    /// A running call reported progress.
    #[non_exhaustive]
    ToolUpdate { call: CallId, text: String },
    /// The call had done nothing when it was cancelled or came to need approval, and counts as not started.
    #[non_exhaustive]
    ToolPostponed { call: CallId },
    /// A call got its one result, and perhaps [presented](crate::ToolContext::present) a page.
    #[non_exhaustive]
    ToolEnd {
        call: CallId,
        name: String,
        status: ToolStatus,
        output: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        images: Vec<Image>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        presented: Option<String>,
    },
    /// A tool, a hook or an outside agent used a model, at the session's cost.
    #[non_exhaustive]
    Consulted { model: String, usage: Usage, cost: Option<Money> },
    /// A call, or with none the session's check, waits for the user's consent.
    #[non_exhaustive]
    ApprovalAsked {
        number: u32,
        call: Option<CallId>,
        #[serde(flatten)]
        permission: Permission,
    },
    /// The user gave an answer, which came too late if the request was settled already.
    #[non_exhaustive]
    ApprovalAnswered { number: u32, consent: Consent, receipt: u64, too_late: bool },
    /// The session spawned `child`. The title is the child's label, or the start of its task.
    #[non_exhaustive]
    Spawned { child: SessionId, title: String },
    /// A steer took effect.
    #[non_exhaustive]
    Steered { text: String, receipt: u64 },
    /// A later steer overtook this one; or the session's end did, so that it came too late.
    #[non_exhaustive]
    Superseded { text: String, receipt: u64, too_late: bool },
    /// A steer removed this message before the model saw it; or the session's end did; or a guard, with this refusal.
    #[non_exhaustive]
    Cleared {
        text: String,
        receipt: u64,
        too_late: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        refusal: Option<String>,
    },
    /// The guards passed a message, an answer or a steer that came in mid-task.
    #[non_exhaustive]
    Screened { receipt: u64 },
    /// The session heard how `child` ended.
    #[non_exhaustive]
    Announced { child: SessionId, label: Option<String>, outcome: Outcome },
    /// A child that had settled is at work again.
    #[non_exhaustive]
    Recalled { child: SessionId },
    /// A join had what it waited for, and killed the children that were left.
    #[non_exhaustive]
    Dismissed,
    /// The session asked its parent, or its user.
    #[non_exhaustive]
    Asked { question: String },
    /// It got its answer.
    #[non_exhaustive]
    Answered { text: String, receipt: u64 },
    /// It heard a child's question.
    #[non_exhaustive]
    QuestionHeard { child: SessionId, question: String },
    /// It answered that child.
    #[non_exhaustive]
    AnswerSent { child: SessionId, text: String },
    /// Its answer is being held to its schema and its check.
    #[non_exhaustive]
    CheckStart,
    /// That passed, or failed for this reason.
    #[non_exhaustive]
    CheckEnd { failure: Option<String> },
    /// A worker stored this JSON.
    #[non_exhaustive]
    Checkpointed { value: String },
    /// A worker's function returned this JSON.
    #[non_exhaustive]
    Returned { output: String },
    /// It has a worktree, which these settings name.
    #[non_exhaustive]
    WorktreeOpened { settings: Settings },
    /// Its worktree was removed, or is kept as it holds changes.
    #[non_exhaustive]
    WorktreeClosed { kept: Option<Worktree> },
    /// It will start over, once its calls have stopped and its children have ended.
    #[non_exhaustive]
    Restarting { cause: String },
    /// It has started over.
    #[non_exhaustive]
    StartedOver,
    /// The failure of `child` has the other children start over.
    #[non_exhaustive]
    RestartedAll { child: SessionId },
    /// A new task changed its model or its settings.
    #[non_exhaustive]
    Reconfigured { model: String },
    /// It was cut short while it held a slot, by this panic or by the death of the process, and goes on.
    #[non_exhaustive]
    Recovered { panic: Option<String> },
    /// It has worked for five seconds since it recovered, so it is not suspected of having caused the crash.
    #[non_exhaustive]
    Stabilized,
    /// The system's clock was set back, and its deadline and the end of its wait have moved back with it.
    #[non_exhaustive]
    ClockSetBack { by_ms: u64 },
    /// The supervisor shut down cleanly.
    #[non_exhaustive]
    Suspended,
    /// It will end for this reason, once its calls have stopped and its children have ended.
    #[non_exhaustive]
    Ending { end_reason: EndReason },
    /// It finished a task, and stays open.
    Idle(Outcome),
    /// It had settled, and has work again: a new task, a retry, or a child that was continued.
    #[non_exhaustive]
    Reopened,
    /// It ended.
    Ended(Outcome),
}
