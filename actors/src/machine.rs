//! A session as a pure state machine.
//!
//! [`Machine::decide`] looks at an input and the env, and says what to record, whom to mail,
//! whom to spawn and what to start. [`Machine::apply`] folds a record in, and is the only mutation:
//! a live session and one replayed from its log cannot differ. Nothing here waits, reads a clock
//! or draws a random number.

mod children;
mod compaction_plan;
mod decide;
mod events;
mod failover;
#[cfg(test)]
mod format_tests;
mod history;
mod import;
mod loop_detection;
mod mail;
#[cfg(test)]
mod proptests;
mod record;
mod snapshot;
mod state;
pub(crate) mod summary;
mod transitions;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::compaction_plan::{CompactionPlan, HistoryEdit, plan_compaction};
use self::decide::DecisionBuilder;
pub(crate) use self::failover::{Failover, FailoverAction, FailureContext};
pub(crate) use self::history::History;
pub(crate) use self::import::{ImportedCommit, LogBuilder};
pub(crate) use self::mail::{Announcement, Inbox, Mail, TaskConfig};
pub(crate) use self::record::{Charge, Compaction, PromptSetup, Record};
use self::state::State;
pub(crate) use self::transitions::CrashSuspicion;
use crate::catalog::{Catalog, NewSession, SessionSetup, ToolHandler};
use crate::store::{Entry, StoreError};
use crate::traits::tool::ToolExtras;
use crate::{
    CallId, CompactionCause, Error, FailureKind, ModelError, Money, Permission, Progress, Reply, SessionId,
    Settings, Spec, Spend, Status, Timestamp, ToolCall, WaitReason, Worktree,
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Machine {
    spec: Arc<Spec>,
    state: State,
    history: History,
}

/// What has just happened. Whatever it is, the machine then goes as far as the env allows.
#[derive(Debug)]
pub(crate) enum Input {
    /// The session was read from the store.
    Loaded(UnloadCause),
    /// It could not be read, for this reason, and was [salvaged](Machine::salvaged).
    Unreadable(String),
    /// Something in the [`Environment`] changed.
    Changed,
    Model(ModelOutcome),
    Tool(CallId, ToolOutcome),
    /// Something in flight has used a model, and goes on.
    Charged(Charge),
    /// An outside agent has been given the history so far, in its session of this id.
    Attached(String),
    /// The guards' verdict on a task, or on a call with any other arguments for it.
    TaskGuarded(Result<PromptSetup, String>),
    CallGuarded(CallId, Result<Option<String>, String>),
    /// Their verdict on the message, answer or steer with this receipt.
    MailGuarded(u64, Result<(), String>),
    /// What held a call back has passed.
    Released,
    Check(CheckOutcome),
    WorktreeOpened(Result<Settings, String>),
    WorktreeClosed(Option<Worktree>),
    Worker(WorkerInput),
}

/// How a session last left memory, which matters if its log shows it at work.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum UnloadCause {
    /// With its process, for all that is known.
    #[default]
    Unknown,
    Panicked(String),
    /// On purpose, to read the store afresh.
    Reloaded,
}

/// How the checking of an answer ended.
#[derive(Debug)]
pub(crate) enum CheckOutcome {
    /// With the answer as it is to be kept.
    Passed(String),
    Failed(String),
    /// The check may not run, so another answer would do no better.
    Refused(String),
    NeedsApproval(Permission),
    Aborted,
}

/// What a worker's function has done, or wants done.
#[derive(Debug)]
pub(crate) enum WorkerInput {
    Checkpoint(Arc<str>),
    Spawn(Vec<NewSession>),
    Return(Result<String, (FailureKind, String)>),
}

/// How a call for a reply, or a compaction, ended. `assumed` is what it may have cost unreported.
#[derive(Debug)]
pub(crate) enum ModelOutcome {
    Replied { model: String, reply: Reply, cost: Option<Money> },
    Compacted(Compaction),
    Failed { model: String, error: ModelError, remedy: FailoverAction, assumed: Spend, window: Option<u64> },
    Aborted { assumed: Spend },
    NotSent(NotSent),
}

/// Why a call never left.
#[derive(Debug)]
pub(crate) enum NotSent {
    Cancelled,
    /// By other calls: their reservations, or their probe of a rested key.
    HeldBack(WaitReason),
    OverBudget(String),
    /// Every key is rate-limited until then.
    RateLimited(Timestamp),
    /// The history is too near this window.
    NearWindow(u64),
    /// No model is left that waiting could bring back.
    NoRoute(String),
}

#[derive(Debug)]
pub(crate) enum ToolOutcome {
    Finished(String, ToolExtras),
    Failed(String),
    /// By a person or a policy.
    Refused(String),
    /// Cancelled under way, with whatever the tool had to say about it.
    Aborted(Option<String>),
    Panicked(String),
    NotStarted,
    NeedsApproval(Permission),
}

/// All that is true of a session but is not in its log.
#[derive(Clone, Copy)]
pub(crate) struct Environment<'a> {
    pub(crate) now: Timestamp,
    /// How far the clock has been set back since its last decision, if it has.
    pub(crate) clock_set_back: Option<Duration>,
    pub(crate) inbox: &'a Inbox,
    pub(crate) catalog: &'a Catalog,
    pub(crate) setup: &'a SessionSetup,
    pub(crate) has_slot: bool,
    /// It is a crash suspect, and must wait for another's turn to end.
    pub(crate) is_quarantined: bool,
    /// Calls are in flight, besides any that the input reports.
    pub(crate) busy: bool,
    /// The supervisor is shutting down.
    pub(crate) stopping: bool,
    /// Its function does nothing but wait for children.
    pub(crate) is_parked: bool,
    pub(crate) quota: AgentQuota,
}

/// How many subagents there have been, and may yet be.
#[derive(Clone, Copy)]
pub(crate) struct AgentQuota {
    /// In the whole tree.
    pub(crate) started: u32,
    /// What is left under the tightest `max_agents` that holds for this session.
    pub(crate) room: u32,
    pub(crate) limit: u32,
    pub(crate) is_tree_limit: bool,
}

/// One commit, and what follows it.
#[derive(Default)]
pub(crate) struct Decision {
    pub(crate) records: Vec<Record>,
    pub(crate) consumed: Vec<u64>,
    pub(crate) mail: Vec<(SessionId, Arc<Mail>)>,
    pub(crate) children: Vec<Spec>,
    pub(crate) deletes: Vec<SessionId>,
    pub(crate) effects: Vec<Effect>,
    /// One for each birth of an [`WorkerInput::Spawn`], or none if the function is to stop.
    pub(crate) spawn_results: Vec<Result<(), Error>>,
    /// The session's row once the records are applied.
    pub(crate) status: Status,
    pub(crate) progress: Progress,
    pub(crate) spec: Option<Spec>,
    /// From this commit on, the session is bound to end.
    pub(crate) closes: bool,
}

pub(crate) enum Effect {
    /// `estimate` is the tokens of its input.
    CallModel {
        estimate: u64,
    },
    RunTool(Arc<ToolCall>, ToolHandler),
    Compact {
        cause: CompactionCause,
        window: Option<u64>,
        estimate: u64,
    },
    Check(Arc<str>),
    GuardTask,
    GuardCall(Arc<ToolCall>),
    /// With no text, the guards get all the orders in the history that no model has been sent.
    GuardMail {
        receipt: u64,
        text: Option<Arc<str>>,
    },
    OpenWorktree,
    CloseWorktree,
    RunWorker {
        checkpoint: Option<Arc<str>>,
        instruction: Option<Arc<str>>,
    },
    /// Cancel the calls in flight. Each still reports back.
    Abort,
}

impl Machine {
    pub(crate) fn new(spec: Spec) -> Self {
        Self { state: State::new(&spec), spec: Arc::new(spec), history: History::default() }
    }

    pub(crate) fn decide(&self, input: &Input, env: Environment<'_>) -> Decision {
        DecisionBuilder::new(self, env).decide(input)
    }

    pub(crate) fn apply(&mut self, record: &Record, at: Timestamp) {
        if record.changes_spec() {
            record.apply_to(Arc::make_mut(&mut self.spec));
        }
        if !self.spec.is_worker {
            self.history.apply(record);
        }
        self.state.apply(record, at);
    }

    /// Folds in a part of the log, and says how many records that was.
    pub(crate) fn replay(&mut self, entries: &[Entry]) -> Result<u64, StoreError> {
        let mut count = 0;
        for entry in entries {
            for record in Record::decode(entry)? {
                self.apply(&record, entry.at);
                count += 1;
            }
        }
        Ok(count)
    }

    pub(crate) fn spec(&self) -> &Arc<Spec> {
        &self.spec
    }

    pub(crate) fn status(&self) -> Status {
        self.state.status
    }

    pub(crate) fn progress(&self) -> &Progress {
        &self.state.progress
    }

    pub(crate) fn history(&self) -> &History {
        &self.history
    }

    /// The output that a call reserves of a budget, and so is capped at. It grows after a reply that
    /// was cut off or empty, so that a budget with room to spare does not end a long answer.
    pub(crate) fn output_allowance(&self) -> u64 {
        [8_192, 32_768, 65_536][self.state.task.nudges.min(2) as usize]
    }

    /// How many more children it may have just now.
    pub(crate) fn free_child_slots(&self, inbox: &Inbox, catalog: &Catalog) -> usize {
        let live =
            self.state.children.owed().saturating_sub(inbox.count(crate::store::MailKind::Announcement));
        (catalog.limits.max_children as usize).saturating_sub(live)
    }

    /// What the user has allowed this call, or the check.
    pub(crate) fn granted(&self, call: Option<CallId>) -> Vec<Permission> {
        let granted = self.state.granted.iter().filter(|approval| approval.call == call);
        granted.map(|approval| approval.permission.clone()).collect()
    }

    pub(crate) fn open_calls(&self) -> impl Iterator<Item = &Arc<ToolCall>> {
        self.state.calls.values().map(|open| &open.call)
    }

    pub(crate) fn failover(&self) -> &Failover {
        &self.state.failover
    }

    /// The next moment at which the passing of time alone changes what it would decide.
    pub(crate) fn next_timer(&self, now: Timestamp) -> Option<Timestamp> {
        let progress = self.progress();
        let deadline = progress.deadline.filter(|_| self.state.ending.is_none());
        let end_of_wait = progress.waiting.and_then(|wait| wait.until);
        [deadline, self.state.time_to_warn(&self.spec), self.state.stable_at(), end_of_wait]
            .into_iter()
            .flatten()
            .filter(|at| *at > now)
            .min()
    }
}
