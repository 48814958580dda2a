//! A session's side of the merge queue: its records, inputs and effects, and the state that they build.
//!
//! ```text
//! answer ─ submit ─▶ Queued ⇄ Checking
//!                      ├─ Returned ─ rebase ─▶ a new answer
//!                      ├─ Withdrawn
//!                      └⇄ Landing ─▶ Landed
//! ```
//!
//! A change lands only after its session has committed `Landing`, and the store refuses a commit that has not seen a
//! steer or a kill. From then on the session does nothing else until it knows whether the change landed.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::input::CheckOutcome;
use super::record::{Record, ReopenCause};
use super::state::{LastMessage, State};
use crate::types::time::millis;
use crate::{
    Change, EventKind, Landed, MergeInto, MergeProgress, MergeStage, Outcome, Permission, Rebased,
    ReturnCause, Settings, Submitted, Timestamp, WaitReason, is_default,
};

const MEND: &str = "[Runtime] Your change was not merged. Mend this, and give your whole answer again.";

/// One fact about a session's change. Its JSON is part of the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MergeRecord {
    /// A settled session was reopened only to merge its work. The fields are those of its spec before that.
    Requested {
        merge: Option<MergeInto>,
        check: Option<String>,
    },
    Queued {
        change: Change,
        ticket: u64,
    },
    Empty,
    Checking {
        changes: usize,
    },
    Checked {
        passed: Option<bool>,
    },
    Blocked {
        reason: String,
    },
    Landing,
    Postponed,
    Landed {
        landed: Landed,
        #[serde(default, skip_serializing_if = "is_default")]
        settings: Settings,
    },
    Returned {
        cause: ReturnCause,
        reason: String,
    },
    Rebased {
        conflicts: Vec<String>,
        text: String,
        #[serde(default, skip_serializing_if = "is_default")]
        settings: Settings,
    },
    Withdrawn,
}

/// A request from the queue, or the result of a [`MergeEffect`]. Each error is the text of a target's failure.
#[derive(Debug)]
pub(crate) enum MergeInput {
    /// The number is a new ticket.
    Submitted(Result<Submitted, String>, u64),
    /// The request is about the change with this revision.
    Asked(String, QueueRequest),
    Checked(CheckOutcome),
    /// The target's state and the session's new settings, or `None` if the change did not land.
    Landed(Result<Option<(String, Settings)>, String>),
    Rebased(Result<Rebased, String>),
}

/// What the queue wants of a session whose change it holds.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum QueueRequest {
    /// Run your check with these settings, which point to the target with this many changes merged.
    Check {
        settings: Settings,
        changes: usize,
    },
    Land,
    Return(ReturnCause, String),
    Block(String),
    Fail(String),
}

pub(crate) enum MergeEffect {
    /// Saves the work, with the answer as its summary.
    Submit(Arc<str>),
    /// The permissions are those that the user has granted to the session's check.
    Check(Settings, Vec<Permission>),
    /// Learns whether the change lands: from the queue if that is waiting to land it, and otherwise from the target.
    Land(Change),
    Rebase(Change),
}

/// What a task knows of its merging, besides [`Progress::merge`](crate::Progress::merge). Its JSON is part of the
/// stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Merging {
    /// Whether the work behind the latest answer has landed, or there was none.
    pub(super) is_done: bool,
    pub(super) returns: u32,
    /// Why the change was returned, until the worktree has been rebased.
    pub(super) unrebased: Option<String>,
    /// All that this task has landed.
    pub(super) landed: Option<Landed>,
    /// The time that was left when the task began to wait for the queue.
    time_left_ms: Option<u64>,
    /// What the user allowed the session's own check, which holds for the same check in the queue.
    pub(super) permissions: Vec<Permission>,
    pub(super) request: Option<Box<Requested>>,
}

/// What a task that only merges puts back when it ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Requested {
    pub(super) merge: Option<MergeInto>,
    pub(super) check: Option<String>,
    /// The earlier outcome, until the session answers again.
    pub(super) outcome: Option<Outcome>,
}

impl MergeRecord {
    /// The text that this record adds to the history.
    pub(super) fn message(&self) -> Option<String> {
        match self {
            Self::Returned { cause: ReturnCause::Unresolved, reason } => Some(format!("{MEND}\n{reason}")),
            Self::Rebased { text, .. } => Some(format!("{MEND}\n{text}")),
            _ => None,
        }
    }

    /// The session's settings that this record changes.
    pub(super) fn settings(&self) -> Option<&Settings> {
        match self {
            Self::Landed { settings, .. } | Self::Rebased { settings, .. } if !settings.is_empty() => {
                Some(settings)
            }
            _ => None,
        }
    }
}

impl From<MergeRecord> for EventKind {
    fn from(record: MergeRecord) -> Self {
        match record {
            MergeRecord::Requested { .. } => Self::Reopened,
            MergeRecord::Queued { change, .. } => {
                Self::MergeQueued { target: change.target, files: change.files }
            }
            MergeRecord::Empty => Self::NothingToMerge,
            MergeRecord::Checking { changes } => Self::MergeChecking { changes },
            MergeRecord::Checked { passed } => Self::MergeChecked { passed },
            MergeRecord::Blocked { reason } => Self::MergeBlocked { reason },
            MergeRecord::Landing => Self::Landing,
            MergeRecord::Postponed => Self::LandingPostponed,
            MergeRecord::Landed { landed: Landed { into, state, files, .. }, .. } => {
                Self::Landed { into, state, files }
            }
            MergeRecord::Returned { cause, reason } => Self::MergeReturned { cause, reason },
            MergeRecord::Rebased { conflicts, text, .. } => Self::Rebased { conflicts, text },
            MergeRecord::Withdrawn => Self::MergeWithdrawn,
        }
    }
}

impl State {
    pub(super) fn merge_stage(&self) -> Option<MergeStage> {
        self.progress.merge.as_ref().map(|merge| merge.stage)
    }

    pub(super) fn waits_for_merge(&self) -> bool {
        self.progress.waiting.is_some_and(|wait| wait.reason == WaitReason::Merge)
    }

    /// Whether this record makes the change out of date, so that it must be withdrawn first.
    pub(super) fn withdraws_change(&self, record: &Record) -> bool {
        let is_queued = matches!(self.merge_stage(), Some(MergeStage::Queued | MergeStage::Checking));
        match record {
            Record::Ending { .. } | Record::Restarting { .. } => {
                is_queued || self.merge_stage() == Some(MergeStage::Returned)
            }
            Record::Steered { .. } | Record::Received { .. } | Record::Recalled { .. } => is_queued,
            _ => false,
        }
    }

    /// Applies what any record means for merging. This comes before the rest of its effect.
    pub(super) fn track_merging(&mut self, record: &Record, at: Timestamp) {
        match record {
            // The queue's pace is not the session's doing, so its timeout stands still until it runs again.
            Record::Waiting(wait) if wait.reason == WaitReason::Merge => {
                if let Some(deadline) = self.progress.deadline.take() {
                    self.merging.time_left_ms = Some(millis(deadline.since(at)));
                }
            }
            Record::Running => {
                if let Some(left) = self.merging.time_left_ms.take() {
                    self.progress.deadline = Some(at + Duration::from_millis(left));
                }
            }
            Record::Replied { .. } | Record::Returned { .. } => {
                self.merging.is_done = false;
                if let Some(request) = &mut self.merging.request {
                    request.outcome = None;
                }
            }
            Record::Accepted { .. } => self.merging.permissions = self.check_permissions().collect(),
            Record::StartedOver { .. } => {
                let Merging { landed, request, .. } = std::mem::take(&mut self.merging);
                self.merging = Merging { landed, request, ..Merging::default() };
            }
            Record::Idled(_) | Record::Ended(_) => self.merging = Merging::default(),
            // A landing whose result is unknown must be looked up before the work is submitted again.
            Record::Reopened(_) if self.merge_stage() != Some(MergeStage::Landing) => {
                self.progress.merge = None
            }
            _ => {}
        }
    }

    pub(super) fn check_permissions(&self) -> impl Iterator<Item = Permission> {
        let granted = self.granted.iter().filter(|approval| approval.call.is_none());
        granted.map(|approval| approval.permission.clone())
    }

    pub(super) fn apply_merge(&mut self, record: &MergeRecord, at: Timestamp) {
        self.worktree_settings.extend(record.settings().cloned().unwrap_or_default());
        match record {
            MergeRecord::Requested { merge, check } => {
                let outcome = self.progress.outcome.clone();
                self.apply(&Record::Reopened(ReopenCause::Child), at);
                self.last = LastMessage::Accepted;
                self.merging.request =
                    Some(Box::new(Requested { merge: merge.clone(), check: check.clone(), outcome }));
            }
            MergeRecord::Queued { change, ticket } => {
                self.progress.merge = Some(Box::new(MergeProgress {
                    change: change.clone(),
                    stage: MergeStage::Queued,
                    ticket: *ticket,
                    since: at,
                    returns: self.merging.returns,
                    blocked: None,
                }));
            }
            MergeRecord::Empty => {
                self.merging.is_done = true;
                self.progress.merge.take_if(|merge| merge.stage != MergeStage::Landed);
            }
            MergeRecord::Checking { .. } => self.set_merge_stage(MergeStage::Checking),
            MergeRecord::Checked { .. } if self.merge_stage() != Some(MergeStage::Checking) => {}
            MergeRecord::Checked { .. } | MergeRecord::Postponed => self.set_merge_stage(MergeStage::Queued),
            MergeRecord::Blocked { reason } => {
                if let Some(merge) = &mut self.progress.merge {
                    merge.blocked = Some(reason.clone());
                }
            }
            MergeRecord::Landing => self.set_merge_stage(MergeStage::Landing),
            MergeRecord::Landed { landed, .. } => {
                self.set_merge_stage(MergeStage::Landed);
                self.merging.is_done = true;
                self.merging.returns = 0;
                self.merging.landed = Some(landed.clone().after(self.merging.landed.take()));
            }
            MergeRecord::Returned { cause, reason } => self.apply_return(*cause, reason, at),
            MergeRecord::Rebased { .. } => self.merging.unrebased = None,
            MergeRecord::Withdrawn => {
                self.set_merge_stage(MergeStage::Withdrawn);
                self.clear_approvals();
            }
        }
        if let Some(text) = record.message() {
            self.count_new_input(text.len(), 0);
            if self.is_worker {
                self.instruction = Some(text.into());
            }
        }
    }

    fn apply_return(&mut self, cause: ReturnCause, reason: &str, at: Timestamp) {
        self.clear_approvals();
        self.last = LastMessage::Prompt;
        self.task.rejections = 0;
        self.merging.returns += 1;
        self.merging.unrebased = (cause != ReturnCause::Unresolved).then(|| reason.into());
        if let Some(merge) = &mut self.progress.merge
            && matches!(merge.stage, MergeStage::Queued | MergeStage::Returned)
        {
            merge.since = at;
            merge.returns = self.merging.returns;
            self.set_merge_stage(MergeStage::Returned);
        }
    }

    fn set_merge_stage(&mut self, stage: MergeStage) {
        let Some(merge) = &mut self.progress.merge else { return };
        merge.stage = stage;
        // Each retry on a blocked target passes through these two stages.
        if !matches!(stage, MergeStage::Queued | MergeStage::Landing) {
            merge.blocked = None;
        }
    }
}
