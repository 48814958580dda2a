use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::HistoryEdit;
use super::{Announcement, FailoverAction, TaskConfig};
use crate::catalog::Fork;
use crate::store::{Entry, StoreError};
use crate::{
    Approval, CallId, CompactionCause, CompactionResult, Consent, ErrorClass, Image, Money, Outcome,
    SessionId, Settings, Spec, Spend, Term, Timestamp, ToolCall, ToolStatus, Usage, Wait, WaitReason,
    Worktree, is_default,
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
        #[serde(default, skip_serializing_if = "is_default")]
        receipt: Option<u64>,
        #[serde(default, skip_serializing_if = "is_default")]
        trigger: Option<String>,
    },
    Briefed(PromptSetup),
    Informed {
        text: String,
    },
    Vetted {
        call: CallId,
        #[serde(default, skip_serializing_if = "is_default")]
        arguments: Option<String>,
    },
    Attached {
        session: String,
    },
    Forked(Fork),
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
        #[serde(default, skip_serializing_if = "is_default")]
        cut_off: bool,
        usage: Usage,
        #[serde(default, skip_serializing_if = "is_default")]
        cost: Option<Money>,
    },
    /// `spent_turn` is false where the same call will be made again.
    Abandoned {
        assumed: Spend,
        spent_turn: bool,
    },
    ModelFailed {
        model: String,
        class: ErrorClass,
        message: String,
        remedy: FailoverAction,
        assumed: Spend,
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
        #[serde(default, skip_serializing_if = "is_default")]
        memos: BTreeMap<String, String>,
        #[serde(default, skip_serializing_if = "is_default")]
        presented: Option<String>,
    },
    Consulted(Charge),
    ApprovalAsked(Approval),
    ApprovalAnswered {
        number: u32,
        consent: Consent,
        receipt: u64,
        too_late: bool,
    },
    Spawned {
        child: SessionId,
        title: String,
        #[serde(default, skip_serializing_if = "is_default")]
        is_disposable: bool,
    },
    /// A child that had ended before it was stored, and owes no announcement.
    Imported {
        child: SessionId,
        title: String,
    },
    Steered {
        text: String,
        receipt: u64,
    },
    Superseded {
        text: String,
        receipt: u64,
        too_late: bool,
    },
    Cleared {
        text: String,
        receipt: u64,
        too_late: bool,
        /// Why a guard refused it, if one did.
        #[serde(default, skip_serializing_if = "is_default")]
        refusal: Option<String>,
    },
    /// The guards have passed a message, an answer or a steer.
    Screened {
        receipt: u64,
    },
    Announced {
        #[serde(flatten)]
        announcement: Announcement,
        /// The bytes of the result that the model is shown, where that is not all.
        #[serde(default, skip_serializing_if = "is_default")]
        excerpt: Option<usize>,
    },
    Recalled {
        child: SessionId,
    },
    Dismissed,
    Asked {
        question: String,
    },
    Answered {
        text: String,
        receipt: u64,
    },
    QuestionHeard {
        child: SessionId,
        label: Option<String>,
        question: String,
    },
    AnswerSent {
        child: SessionId,
        text: String,
    },
    Checking,
    /// The answer, without any fence around its JSON.
    Accepted {
        answer: Arc<str>,
    },
    Rejected {
        reason: String,
    },
    Checkpointed {
        value: Arc<str>,
    },
    Returned {
        output: Arc<str>,
    },
    WorktreeOpened {
        settings: Settings,
    },
    WorktreeClosed {
        kept: Option<Worktree>,
    },
    Restarting {
        cause: String,
        not_before: Timestamp,
        /// The earlier restarts that still count against it, if this one does: a sibling's failure does not.
        earlier: Option<u32>,
    },
    StartedOver {
        cause: String,
    },
    RestartedAll {
        child: SessionId,
    },
    Reconfigured(Box<TaskConfig>),
    Recovered {
        #[serde(default, skip_serializing_if = "is_default")]
        panic: Option<String>,
    },
    /// An attempt that follows a crash has lasted long enough not to count as an early failure.
    Stabilized,
    /// The moments that it waits for move back with the clock.
    ClockSetBack {
        by_ms: u64,
    },
    Suspended,
    Ending {
        outcome: Outcome,
        is_final: bool,
    },
    Idled(Outcome),
    Reopened(Reopening),
    Ended(Outcome),
}

/// What the guards at the start of a task have set. Its JSON is part of the stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PromptSetup {
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) version: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) model: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) settings: Settings,
    /// It is told after the task.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) context: Vec<String>,
}

impl PromptSetup {
    pub(crate) fn apply_to(&self, spec: &mut Spec) {
        spec.briefing.clone_from(&self.version);
        self.model.iter().for_each(|model| spec.switch_model(model.clone()));
        spec.settings.extend(self.settings.clone());
    }
}

/// What a tool's own call of a model took of the budget.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Charge {
    pub(crate) model: String,
    pub(crate) usage: Usage,
    pub(crate) cost: Option<Money>,
    pub(crate) assumed: Spend,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Compaction {
    pub(crate) result: CompactionResult,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) failure: Option<String>,
    pub(crate) edit: Option<HistoryEdit>,
    pub(crate) tokens_before: u64,
    pub(crate) tokens_after: u64,
    pub(crate) usage: Usage,
    pub(crate) cost: Option<Money>,
    pub(crate) assumed: Spend,
}

impl Compaction {
    pub(super) fn aborted(tokens: u64, assumed: Spend) -> Self {
        let (result, usage) = (CompactionResult::Aborted, Usage::default());
        Self {
            result,
            failure: None,
            edit: None,
            tokens_before: tokens,
            tokens_after: tokens,
            usage,
            cost: None,
            assumed,
        }
    }
}

/// Why a settled session has work again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reopening {
    Task,
    Retry,
    /// To hear a child that was continued.
    Child,
}

/// What was wrong with the model's last reply, or what it is running out of.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Nudge {
    Empty,
    CutOff,
    Repeating,
    SecondsLeft(u64),
    TurnsLeft(u32),
}

impl Nudge {
    pub(super) fn text(self) -> String {
        const WRAP_UP: &str = "Finish now: give your answer with what you have, and say what is left undone.";
        match self {
            Self::Empty => "[Runtime] Your reply was empty. Call a tool, or give your answer now.".into(),
            Self::CutOff => "[Runtime] Your reply was cut off by the output limit, and no tool call in it ran. \
                 Give it again, whole but shorter, or work in smaller steps.".into(),
            Self::Repeating => "[Runtime] You are repeating calls that give the same results. Try something else, \
                 wait with sessions_yield if you have subagents, or answer. If this goes on you will be stopped.".into(),
            Self::SecondsLeft(seconds) => format!("[Runtime] You will be stopped in {seconds} s. {WRAP_UP}"),
            Self::TurnsLeft(turns) => format!("[Runtime] You have {turns} turn(s) left. {WRAP_UP}"),
        }
    }
}

impl Record {
    pub(crate) fn decode(entry: &Entry) -> Result<Vec<Self>, StoreError> {
        serde_json::from_str(&entry.records)
            .map_err(|cause| StoreError::damaged("log", entry.session, &cause))
    }

    pub(super) fn changes_spec(&self) -> bool {
        matches!(self, Self::Reconfigured(_) | Self::WorktreeOpened { .. } | Self::Briefed(_))
    }

    pub(super) fn apply_to(&self, spec: &mut Spec) {
        match self {
            Self::Reconfigured(config) => config.apply_to(spec),
            Self::Briefed(briefing) => briefing.apply_to(spec),
            Self::WorktreeOpened { settings } => spec.settings.extend(settings.clone()),
            _ => {}
        }
    }

    /// Whether a model call or a compaction is over with it.
    pub(crate) fn closes_call(&self) -> bool {
        matches!(
            self,
            Self::Replied { .. }
                | Self::Abandoned { .. }
                | Self::ModelFailed { .. }
                | Self::Compacted(_)
                | Self::Consulted(_)
        )
    }

    /// The leases that must be back before it is stored.
    pub(crate) fn ends_term(&self) -> Option<Term> {
        match self {
            Self::Steered { .. } | Self::Restarting { .. } | Self::Ending { .. } => Some(Term::Work),
            // A call that was still stopping may have taken one since.
            Self::StartedOver { .. } | Self::Waiting(Wait { reason: WaitReason::Worktree, .. }) => {
                Some(Term::Work)
            }
            Self::Idled(_) | Self::Ended(_) => Some(Term::Task),
            _ => None,
        }
    }
}
