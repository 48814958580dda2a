//! The rows of the stored table of sessions.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::types::display_as_stored;
use crate::{
    Approval, Budget, Money, OnFailure, Outcome, SessionId, Spend, Thinking, Timestamp, Usage, is_default,
};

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

    /// How long it has waited for a slot in its lane, up to now.
    pub fn time_queued(&self) -> Duration {
        let since = if self.seq == 0 { Some(self.spec.created_at) } else { self.progress.queued_at };
        Duration::from_millis(self.progress.queued_ms)
            + since.map(|at| Timestamp::now().since(at)).unwrap_or_default()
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
    /// When it was spawned.
    pub created_at: Timestamp,
    /// What it was first asked to do. A worker's is its input, as JSON.
    pub task: String,
    /// The name of its agent or worker.
    pub agent: String,
    /// The name of its model. A worker's is only for its children to inherit, and may be empty.
    pub model: String,
    /// A short name for people, which need not be unique.
    #[serde(default, skip_serializing_if = "is_default")]
    pub label: Option<String>,
    /// Whether its body is a function, and not a model.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_worker: bool,
    /// The agents among its ancestors, nearest last. It has only the tools that all of them have.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) lineage: Vec<String>,
    /// The models of its ancestors, other than its own, whose providers' rules hold for it too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) ancestor_models: Vec<String>,
    /// What set its latest task off, where that was not a person or a parent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trigger: Option<String>,
    /// The version of what hooks have added to its prompt, which is stored once for all who share it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub briefing: Option<String>,
    /// The channel by which its task, or its root's, came.
    #[serde(default, skip_serializing_if = "is_default")]
    pub channel: Option<String>,
    /// Whether that task came from someone other than the owner.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_guest: bool,
    /// Whether its spawn, or an ancestor's, required a sandbox.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs_sandbox: bool,
    /// The only tools that it may have, where its spawn or an ancestor's narrowed them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tools: Option<Vec<String>>,
    /// How hard it thinks, unless that is left to the provider.
    #[serde(default, skip_serializing_if = "is_default")]
    pub thinking: Option<Thinking>,
    /// What its tools and its model's provider are told about it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub settings: Settings,
    /// Its lane, where that is not the usual one for its depth.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) lane: Option<String>,
    /// The time that a task has, from when it first gets a slot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout_ms: Option<u64>,
    /// What it and its descendants may spend.
    #[serde(default, skip_serializing_if = "is_default")]
    pub budget: Budget,
    /// Its ancestors below the root that have budgets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) budgeted_ancestors: Vec<SessionId>,
    /// The name of the budget that its tree shares with others.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared_budget: Option<String>,
    /// The JSON Schema that its answer must match.
    #[serde(default, skip_serializing_if = "is_default")]
    pub output_schema: Option<Value>,
    /// The command that must pass before it is complete.
    #[serde(default, skip_serializing_if = "is_default")]
    pub check: Option<String>,
    /// Whether it works in a [worktree](crate::Worktrees) of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub worktree: bool,
    /// What its failure sets off.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_failure: OnFailure,
    /// Whether it goes idle after a task, instead of ending.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stays_open: bool,
    /// Whether anyone answers its questions.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_attended: bool,
    /// Whether its parent hears of its success without being woken, and without the result.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_quiet: bool,
    /// Whether it is deleted once its parent has finished its task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_disposable: bool,
    /// How often its parent had started over when it last started this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) round: u32,
    /// Why the stored spec cannot be read, if this only [stands in](crate::store::DamagedRow) for it.
    #[serde(skip)]
    pub(crate) damage: Option<String>,
}

impl Spec {
    /// The [key](Self::key) of this agent's root that was given this name or key.
    pub fn key_of(agent: &str, name: impl std::fmt::Display) -> String {
        format!("agent:{agent}:{name}")
    }

    /// The label, or else the start of the task, on one line.
    pub fn title(&self) -> String {
        let text = self.label.as_deref().unwrap_or(&self.task).trim_start();
        let worker = Some(format!("{} ", self.agent)).filter(|_| self.is_worker && self.label.is_none());
        let chars = worker.iter().flat_map(|name| name.chars()).chain(text.chars());
        chars.take(80).map(|c| if c.is_control() { ' ' } else { c }).collect()
    }

    /// The name of its lane.
    pub fn lane(&self) -> &str {
        self.lane.as_deref().unwrap_or(self.usual_lane())
    }

    /// The old one may have been its parent's too.
    pub(crate) fn switch_model(&mut self, model: String) {
        let earlier = std::mem::replace(&mut self.model, model);
        if self.parent.is_some() {
            self.inherit_rules_of(&earlier);
        }
    }

    pub(crate) fn inherit_rules_of(&mut self, model: &str) {
        if !model.is_empty()
            && model != self.model
            && !self.ancestor_models.iter().any(|listed| listed == model)
        {
            self.ancestor_models.push(model.into());
        }
    }

    pub(crate) fn usual_lane(&self) -> &'static str {
        if self.parent.is_none() { "main" } else { "subagent" }
    }

    /// The sessions below the root whose budgets it spends, itself among them.
    pub(crate) fn subtree_accounts(&self) -> impl Iterator<Item = SessionId> {
        let own = (self.parent.is_some() && !is_default(&self.budget)).then_some(self.id);
        self.budgeted_ancestors.iter().copied().chain(own)
    }

    /// A task as the model is told it, with what its answer will be held to.
    pub(crate) fn brief(&self, task: &str) -> String {
        let schema = self.output_schema.iter().map(|schema| {
            format!("\n\n[Runtime] Your final answer must be JSON that matches this schema, and nothing else:\n{schema}")
        });
        let check = self.check.iter().map(|command| {
            format!("\n\n[Runtime] Your work is accepted only if this command then passes:\n{command}")
        });
        [task.to_owned()].into_iter().chain(schema).chain(check).collect()
    }
}

/// What a session is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
    #[serde(skip_serializing_if = "is_default")]
    pub waiting: Option<Wait>,
    /// The first of its tool calls that are under way.
    #[serde(skip_serializing_if = "is_default")]
    pub tool: Option<String>,
    /// When it took its last step.
    #[serde(skip_serializing_if = "is_default")]
    pub changed_at: Option<Timestamp>,
    /// What it has asked its parent or its user, until that is answered.
    #[serde(skip_serializing_if = "is_default")]
    pub question: Option<String>,
    /// What one of its calls waits to be allowed, until the session has read the answer.
    #[serde(skip_serializing_if = "is_default")]
    pub approval: Option<Box<Approval>>,
    /// How its last task ended, once it has.
    #[serde(skip_serializing_if = "is_default")]
    pub outcome: Option<Outcome>,
    /// The tokens of its own replies, without its children's.
    #[serde(skip_serializing_if = "is_default")]
    pub usage: Usage,
    /// What those of them cost whose price is known.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) cost: Money,
    /// Whether the price of any is unknown.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) is_unpriced: bool,
    /// The estimate for calls that were cut short, for which no provider reported anything.
    #[serde(skip_serializing_if = "is_default")]
    pub assumed: Spend,
    /// How many times in a row a panic or the death of the process has cut its work short.
    #[serde(skip_serializing_if = "is_default")]
    pub attempts: u32,
    /// How often it has started over by a policy or been retried.
    #[serde(skip_serializing_if = "is_default")]
    pub restarts: u32,
    /// Since when it has been queued, if it is.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) queued_at: Option<Timestamp>,
    /// Its earlier time in the queue.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) queued_ms: u64,
    /// When its task first got a slot.
    #[serde(skip_serializing_if = "is_default")]
    pub started_at: Option<Timestamp>,
    /// When its task times out.
    #[serde(skip_serializing_if = "is_default")]
    pub deadline: Option<Timestamp>,
    /// When its task ended.
    #[serde(skip_serializing_if = "is_default")]
    pub ended_at: Option<Timestamp>,
}

impl Progress {
    /// What its own replies cost, unless the price of one is unknown.
    pub fn cost(&self) -> Option<Money> {
        (!self.is_unpriced).then_some(self.cost)
    }

    /// What its own calls have taken of its budgets.
    pub(crate) fn charged(&self) -> Spend {
        Spend::new(self.usage.total(), self.cost, 0) + self.assumed
    }

    pub(crate) fn bill(&mut self, usage: Usage, cost: Option<Money>) {
        self.usage += usage;
        self.cost += cost.unwrap_or_default();
        self.is_unpriced |= cost.is_none() && usage.total() > 0;
    }
}

/// What a session waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
        self.until.is_none() && matches!(self.reason, WaitReason::Cooldown | WaitReason::Budget)
    }
}

/// The reasons for a [`Wait`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WaitReason {
    /// For children to end.
    Children,
    /// To try a failed model call again, or to start over after a failure.
    Backoff,
    /// For a rate-limited key; with no end given, for the call that is trying it again.
    Cooldown,
    /// For other calls to give back what they reserved of its budgets.
    Budget,
    /// For the answer to its question.
    Answer,
    /// For the user to allow a call, or not.
    Approval,
    /// For its worktree to be put in order, before it ends.
    Worktree,
    /// For its turn among the sessions that are suspected of bringing the process down.
    Quarantine,
}

display_as_stored!(Status, WaitReason);
