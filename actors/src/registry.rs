//! The rows of the stored table of sessions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::outcome::display_as_stored;
use crate::{Outcome, SessionId, Thinking, Timestamp, Usage};

/// Named values that are stored with a session and inherited by its children, such as the folder
/// that it works in. Tools and [`Models`](crate::Models) read them. They are no place for keys.
pub type Settings = BTreeMap<String, String>;

/// A session as the registry has it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// What it was spawned as.
    pub spec: Spec,
    /// What it is doing.
    pub status: Status,
    /// How far it has come.
    pub progress: Progress,
    /// The sequence number of its latest event, or 0.
    pub seq: u64,
    /// Whether it has been killed or has failed, and has yet to end.
    pub is_ending: bool,
}

impl Row {
    /// For stores, which keep the parts apart.
    pub fn new(spec: Spec, status: Status, progress: Progress, seq: u64, closed: bool) -> Self {
        Self { spec, status, progress, seq, is_ending: closed && !status.is_settled() }
    }
}

/// What a session was spawned as. Execution and status both read this one value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Spec {
    /// Its id.
    pub id: SessionId,
    /// `agent:<agent>:<name>` for a root, `agent:<agent>:subagent:<id>` for a child.
    pub key: String,
    /// The id of its root.
    pub tree: SessionId,
    /// The session that spawned it.
    pub parent: Option<SessionId>,
    /// 0 for a root.
    pub depth: u32,
    /// Its place in its tree's order of spawning; 0 for a root.
    pub ordinal: u32,
    /// A short name for people, which need not be unique.
    pub label: Option<String>,
    /// What it was first asked to do.
    pub task: String,
    /// The name of its agent.
    pub agent: String,
    /// The other agents among its ancestors. It has only the tools that all of them have.
    pub(crate) lineage: Vec<String>,
    /// The name of its model.
    pub model: String,
    /// How hard it thinks, unless that is left to the provider.
    pub thinking: Option<Thinking>,
    /// What its tools and its model's provider are told about it.
    pub settings: Settings,
    /// The time that a task has, from when it first gets a slot.
    pub timeout_ms: Option<u64>,
    /// Whether it goes idle after a task, instead of ending.
    pub stays_open: bool,
    /// When it was spawned.
    pub created_at: Timestamp,
}

impl Spec {
    /// The label, or else the start of the task, on one line.
    pub fn title(&self) -> String {
        let text = self.label.as_deref().unwrap_or(&self.task).trim_start();
        text.chars().take(80).map(|c| if c.is_control() { ' ' } else { c }).collect()
    }
}

/// What a session is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It has work, and needs a slot in its lane.
    #[default]
    Queued,
    /// It holds a slot.
    Running,
    /// It holds no slot; see [`Progress::waiting`].
    Waiting,
    /// It is open, with nothing to do.
    Idle,
    /// It is over.
    Ended,
}

impl Status {
    /// Idle or ended.
    pub fn is_settled(self) -> bool {
        matches!(self, Self::Idle | Self::Ended)
    }
}

/// The figures of a session that change as it works.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Progress {
    /// What it waits for, while its status is [`Status::Waiting`].
    pub waiting: Option<Wait>,
    /// How its last task ended, once it has.
    pub outcome: Option<Outcome>,
    /// The tokens of its own replies, without its children's.
    pub usage: Usage,
    /// The estimated tokens of calls that were cut short, for which no provider reported any.
    pub assumed_tokens: u64,
    /// How many times in a row a panic or the death of the process has cut its work short.
    pub attempts: u32,
    /// When its task first got a slot.
    pub started_at: Option<Timestamp>,
    /// When its task times out.
    pub deadline: Option<Timestamp>,
    /// When its task ended.
    pub ended_at: Option<Timestamp>,
}

impl Progress {
    /// What the session has taken of its tree's budget.
    pub fn charged_tokens(&self) -> u64 {
        self.usage.total().saturating_add(self.assumed_tokens)
    }
}

/// What a session waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Wait {
    /// The reason.
    pub reason: WaitReason,
    /// When it goes on, where that is known.
    pub until: Option<Timestamp>,
}

impl Wait {
    /// Whether it ends when some other session's call does, which only this process can know.
    pub(crate) fn is_on_other_calls(self) -> bool {
        self.until.is_none() && self.reason != WaitReason::Children
    }
}

/// The reasons for a [`Wait`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WaitReason {
    /// For children to end.
    Children,
    /// To try a failed model call again.
    Backoff,
    /// For a rate-limited key; with no end given, for the call that is trying it again.
    Cooldown,
    /// For other calls in its tree to give back the tokens that they reserved.
    Budget,
}

display_as_stored!(Status, WaitReason);
