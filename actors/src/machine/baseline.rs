//! All that a worker's log amounts to at the start of a generation, so that the log before it can be deleted.
//!
//! Unlike a snapshot this is no cache, so its JSON is part of the stored format.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::children::Children;
use super::merge::Merging;
use super::operations::Operations;
use super::record::PromptSetup;
use super::state::{LastMessage, State, Task, WorktreeState};
use crate::{Progress, Settings, Status, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Baseline {
    /// The number of the session's last record before this one.
    after: u64,
    running_since: Timestamp,
    progress: Progress,
    children: Children,
    approvals: u32,
    prompt_setup: Option<Arc<PromptSetup>>,
    last_text: Option<Arc<str>>,
    restarts: VecDeque<Timestamp>,
    /// The settings of its worktree, if it has one. A store that is moved finds their paths by this name.
    worktree: Option<Settings>,
    merging: Merging,
    checkpoint: Option<Arc<str>>,
    last_signal: u64,
    rejected_signals: Arc<BTreeSet<u64>>,
    instruction: Option<Arc<str>>,
    unscreened_steer: Option<u64>,
    screened_mail: u64,
    has_ended: bool,
    pub(super) operations: Operations,
}

impl Baseline {
    /// Returns `None` unless the worker is running with nothing else under way.
    pub(super) fn new(state: State, operations: &Operations, after: u64) -> Option<Self> {
        // Every field is named, so that whoever adds one must decide whether it outlives the log.
        let State {
            status: Status::Running,
            ending: None,
            last: LastMessage::Prompt,
            asking: None,
            approving: None,
            is_worker: true,
            status_since,
            progress,
            children,
            approvals,
            task,
            restarts,
            worktree,
            worktree_settings,
            merging,
            checkpoint,
            last_signal,
            rejected_signals,
            instruction,
            unscreened_steer,
            screened_mail,
            has_ended,
            // A new generation has reset these, or this record replaces them.
            excused_attempts: _,
            panics: _,
            granted: _,
            incompatible_fence: _,
            baseline_after: _,
            // Only an agent uses these.
            calls: _,
            request: _,
            metered_output: _,
            compacting: _,
            failover: _,
            replies: _,
            reply_lengths: _,
            context_tokens: _,
            context_includes_prompt: _,
            kept_tokens: _,
        } = state
        else {
            return None;
        };
        Some(Self {
            after,
            running_since: status_since,
            progress,
            children,
            approvals,
            prompt_setup: task.prompt_setup,
            last_text: task.last_text,
            restarts,
            worktree: (worktree == WorktreeState::Open).then_some(worktree_settings),
            merging,
            checkpoint,
            last_signal,
            rejected_signals,
            instruction,
            unscreened_steer,
            screened_mail,
            has_ended,
            operations: operations.clone(),
        })
    }

    /// A live session takes this state too, so it cannot differ from one that is replayed from here.
    pub(super) fn state(&self, at: Timestamp) -> State {
        State {
            status: Status::Running,
            last: LastMessage::Prompt,
            is_worker: true,
            baseline_after: self.after,
            status_since: self.running_since,
            progress: Progress { changed_at: Some(at), ..self.progress.clone() },
            children: self.children.clone(),
            approvals: self.approvals,
            task: Task {
                prompt_setup: self.prompt_setup.clone(),
                last_text: self.last_text.clone(),
                ..Task::default()
            },
            restarts: self.restarts.clone(),
            worktree: if self.worktree.is_some() { WorktreeState::Open } else { WorktreeState::Unknown },
            worktree_settings: self.worktree.clone().unwrap_or_default(),
            merging: self.merging.clone(),
            checkpoint: self.checkpoint.clone(),
            last_signal: self.last_signal,
            rejected_signals: Arc::clone(&self.rejected_signals),
            instruction: self.instruction.clone(),
            unscreened_steer: self.unscreened_steer,
            screened_mail: self.screened_mail,
            has_ended: self.has_ended,
            ..State::default()
        }
    }
}
