//! A session as a pure state machine.
//!
//! [`Machine::decide`] looks at an input and the situation, and says what to record, whom to mail,
//! whom to spawn and what to start. [`Machine::apply`] folds a record in, and is the only mutation:
//! a live session and one replayed from its log cannot differ. Nothing here waits, reads a clock
//! or draws a random number.

mod calls;
mod compacting;
mod draft;
mod ending;
mod history;
mod mail;
#[cfg(test)]
mod properties;
mod record;
mod repetition;
mod routing;
mod snapshot;
mod spawn;
mod state;
mod turn;

use std::sync::Arc;

use self::draft::Draft;
pub(crate) use self::history::History;
pub(crate) use self::mail::{Inbox, Mail, Setup};
pub(crate) use self::record::{Compaction, Record};
pub(crate) use self::routing::{Circumstances, Remedy, Routing};
use self::state::State;
use crate::agent::Installed;
use crate::catalog::{Catalog, Menu};
use crate::store::{Entry, StoreError};
use crate::{
    CallId, CompactionCause, Image, ModelError, Progress, Reply, SessionId, Spec, Status, Timestamp,
    ToolCall, WaitReason,
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Machine {
    spec: Arc<Spec>,
    state: State,
    history: History,
}

/// What has just happened. Whatever it is, the machine then goes as far as the situation allows.
#[derive(Debug)]
pub(crate) enum Input {
    /// The session was read from the store. `blame` is false only if it left memory on purpose.
    Loaded {
        blame: bool,
    },
    /// Something in the [`Situation`] changed.
    Changed,
    Model(ModelOutcome),
    Tool(CallId, ToolOutcome),
    /// What held a call back has passed.
    Released,
}

/// How a call for a reply, or a compaction, ended. `assumed` is what it may have cost unreported.
#[derive(Debug)]
pub(crate) enum ModelOutcome {
    Replied { model: String, reply: Reply },
    Compacted(Compaction),
    Failed { model: String, error: ModelError, remedy: Remedy, assumed: u64, window: Option<u64> },
    Aborted { assumed: u64 },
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
    Cooling(Timestamp),
    /// The history is too near this window.
    NearWindow(u64),
    /// No model is left that waiting could bring back.
    NoRoute(String),
}

#[derive(Debug)]
pub(crate) enum ToolOutcome {
    Finished(Result<String, String>, Vec<Image>),
    /// Cancelled under way, with whatever the tool had to say about it.
    Aborted(Option<String>),
    Panicked(String),
    NotStarted,
}

/// All that is true of a session but is not in its log.
#[derive(Clone, Copy)]
pub(crate) struct Situation<'a> {
    pub(crate) now: Timestamp,
    pub(crate) inbox: &'a Inbox,
    pub(crate) catalog: &'a Catalog,
    pub(crate) menu: &'a Menu,
    pub(crate) has_slot: bool,
    /// Calls are in flight, besides any that the input reports.
    pub(crate) busy: bool,
    /// The supervisor is shutting down.
    pub(crate) stopping: bool,
    /// The subagents that the tree has ever started.
    pub(crate) agents: u32,
}

/// One commit, and what follows it.
#[derive(Default)]
pub(crate) struct Decision {
    pub(crate) records: Vec<Record>,
    pub(crate) consumed: Vec<u64>,
    pub(crate) mail: Vec<(SessionId, Arc<Mail>)>,
    pub(crate) children: Vec<Spec>,
    pub(crate) effects: Vec<Effect>,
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
    RunTool(Arc<ToolCall>, Job),
    Compact {
        cause: CompactionCause,
        window: Option<u64>,
        estimate: u64,
    },
    /// Cancel the calls in flight. Each still reports back.
    Abort,
}

pub(crate) enum Job {
    Tool(Arc<Installed>),
    Subagents,
}

impl Machine {
    pub(crate) fn new(spec: Spec) -> Self {
        Self { spec: Arc::new(spec), state: State::default(), history: History::default() }
    }

    pub(crate) fn decide(&self, input: &Input, situation: Situation<'_>) -> Decision {
        Draft::new(&self.spec, &self.state, situation).decide(input)
    }

    pub(crate) fn apply(&mut self, record: &Record, at: Timestamp) {
        if let Record::Reconfigured(setup) = record {
            setup.apply_to(Arc::make_mut(&mut self.spec));
        }
        self.history.apply(record);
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

    pub(crate) fn routing(&self) -> &Routing {
        &self.state.routing
    }

    /// The next moment at which the passing of time alone changes what it would decide.
    pub(crate) fn alarm(&self, now: Timestamp) -> Option<Timestamp> {
        let progress = self.progress();
        let deadline = progress.deadline.filter(|_| self.state.ending.is_none());
        [deadline, progress.waiting.and_then(|wait| wait.until)]
            .into_iter()
            .flatten()
            .filter(|at| *at > now)
            .min()
    }
}
