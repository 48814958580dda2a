//! How a task ended: its result, its failure, and any worktree that it left behind.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::types::{display_as_stored, format_1};
use crate::{Landed, is_default};

/// How a session's task ended. The runtime determines this, and never infers it from the model's words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Outcome {
    /// Why it ended.
    pub end_reason: EndReason,
    /// What went wrong, when the reason is [`EndReason::Error`].
    pub error: Option<Failure>,
    /// The answer. If the task did not complete, this is a partial result: the model's last text, followed by
    /// its children's results.
    pub result: Option<String>,
    /// Whether the session has a schema or a check, and the result passed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checked: bool,
    /// Its worktree, if it had one and left changes there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub worktree: Option<Box<Worktree>>,
    /// What the merge queue landed of its work.
    #[serde(default, skip_serializing_if = "is_default")]
    pub landed: Option<Box<Landed>>,
}

impl Outcome {
    pub(crate) fn new(end_reason: EndReason, error: Option<Failure>, result: Option<String>) -> Self {
        Self { end_reason, error, result, checked: false, worktree: None, landed: None }
    }

    /// Whether the model gave a whole answer, after all its children had ended.
    pub fn is_complete(&self) -> bool {
        self.end_reason == EndReason::Complete
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.error {
            Some(error) => write!(f, "error ({}): {}", error.kind, error.message),
            None => self.end_reason.fmt(f),
        }
    }
}

/// Why a session ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum EndReason {
    /// The session gave its answer.
    Complete,
    /// The session failed; see [`Outcome::error`].
    Error,
    /// It was killed, or an ancestor was killed or failed.
    Killed,
    /// It or an ancestor was reset.
    SessionReset,
    /// It or an ancestor was deleted.
    SessionDelete,
}

impl EndReason {
    /// The reason that a session's live children get when it ends for this one.
    pub(crate) fn for_children(self) -> Self {
        match self {
            Self::SessionReset | Self::SessionDelete => self,
            Self::Complete | Self::Error | Self::Killed => Self::Killed,
        }
    }
}

/// The error that ended a session.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Failure {
    /// The kind, for programs.
    pub kind: FailureKind,
    /// The cause, for people and for the parent's model.
    pub message: String,
    /// For a budget failure, whether the budget is one that several trees share. Older failures lack this.
    #[serde(default, skip_serializing_if = "is_default")]
    shared_budget: Option<bool>,
    /// For a budget failure, whether the budget is that of a session below the root.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) subtree_budget: bool,
}

impl Failure {
    pub(crate) fn new(kind: FailureKind, message: String) -> Self {
        Self {
            kind,
            message,
            shared_budget: (kind == FailureKind::Budget).then_some(false),
            subtree_budget: false,
        }
    }

    pub(crate) fn out_of_budget(message: String, is_shared: bool) -> Self {
        Self { kind: FailureKind::Budget, message, shared_budget: Some(is_shared), subtree_budget: false }
    }

    /// Whether the budget of a session below the root ran out, so that the rest of the tree can go on.
    pub fn is_of_subtree_budget(&self) -> bool {
        self.subtree_budget
    }

    /// Whether a [shared budget](crate::Spawn::shared_budget) ran out, rather than a budget of the session's own tree.
    pub fn is_of_shared_budget(&self) -> bool {
        self.kind == FailureKind::Budget
            && self.shared_budget.unwrap_or_else(|| format_1::is_shared_budget(&self.message))
    }
}

/// The kinds of [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureKind {
    /// Its deadline passed.
    Timeout,
    /// Its next model call did not fit one of its budgets.
    Budget,
    /// It needed more than `max_turns` model calls.
    TurnLimit,
    /// The model kept repeating tool calls that gave the same results.
    Loop,
    /// The model's replies were repeatedly empty or truncated.
    NoAnswer,
    /// The provider failed, and retries and other keys did not help.
    Provider,
    /// It was repeatedly interrupted by a panic or by the death of its process.
    CrashLoop,
    /// Its answers did not match its schema, or did not pass its check.
    CheckFailed,
    /// A child failed that was spawned to [fail fast](crate::OnFailure::FailFast).
    ChildFailed,
    /// A worker's function returned an error.
    Worker,
    /// Its worktree could not be created, or has vanished.
    Worktree,
    /// A guard hook refused its task, or failed.
    Hook,
    /// Its stored data is corrupt.
    Unreadable,
    /// Its change could not be landed. Its worktree is kept.
    Merge,
}

/// A worktree in which a session left changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Worktree {
    /// The path of its directory.
    pub folder: String,
    /// The name of its branch.
    pub branch: String,
    /// Whether the directory has changes that are not committed to the branch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_uncommitted: bool,
    /// The commit that the change starts from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub base: Option<String>,
    /// The commit that the change ends at, which the branch pointed to when the session settled.
    #[serde(default, skip_serializing_if = "is_default")]
    pub commit: Option<String>,
    /// The first of the changed files, each after `A`, `M` or `D` and a space.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: Vec<String>,
    /// How many files changed in all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub file_count: usize,
    /// The first of the things that the change does not hold, each with the cause or with where it is kept.
    #[serde(default, skip_serializing_if = "is_default")]
    pub left_out: Vec<String>,
    /// The first of the files that still have the markers of a conflict.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unresolved: Vec<String>,
}

impl Worktree {
    /// Creates a value for an implementation of [`Worktrees`](crate::Worktrees) to return.
    pub fn new(folder: impl Into<String>, branch: impl Into<String>) -> Self {
        Self { folder: folder.into(), branch: branch.into(), ..Self::default() }
    }
}

display_as_stored!(EndReason, FailureKind);
