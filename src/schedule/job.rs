use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::When;
use crate::limits::MAX_NAME_CHARS;
use crate::{Budget, Error, SessionId, Settings, Thinking};

/// Runners read every job each second.
const MAX_MESSAGE_BYTES: usize = 16 << 10;

/// What to do, where, and when. Its JSON is part of the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Job {
    /// For people; it need not be unique. Default: the start of the message.
    pub name: String,
    /// The agent that does it.
    pub agent: String,
    /// Its task.
    pub message: String,
    /// When it is due.
    pub when: When,
    /// Where it runs.
    pub target: Target,
    /// Times that pass while it is not enabled never fire.
    pub is_enabled: bool,
    /// Whether it is removed after a run that succeeds.
    pub delete_after_run: bool,
    /// Its [model](crate::Spawn::model). A named session keeps this, and likewise the next three.
    pub model: Option<String>,
    /// Its [level of thinking](crate::Spawn::thinking).
    pub thinking: Option<Thinking>,
    /// The [time](crate::Spawn::timeout) that a run has.
    pub timeout: Option<Duration>,
    /// What the session of a run [may spend](crate::Spawn::budget).
    pub budget: Budget,
    /// Its [settings](crate::Spawn::setting). It does not run in a session that has other values for them.
    pub settings: Settings,
    pub(super) maker: Option<Maker>,
}

/// Where a job runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Target {
    /// In a fresh root each time, on the lane `cron`.
    Isolated,
    /// In its agent's [session](crate::Spawn::session) of this name, once that is idle. The main one is `main`.
    Session(String),
}

/// What the session that made a job had, which is the most that the job gets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Maker {
    pub(super) session: SessionId,
    pub(super) model: String,
    pub(super) tools: Vec<String>,
    pub(super) channel: Option<String>,
    pub(super) needs_sandbox: bool,
    pub(super) budget: Budget,
    pub(super) shared_budget: Option<String>,
}

impl Job {
    /// An isolated job, which is enabled.
    pub fn new(agent: impl Into<String>, message: impl Into<String>, when: When) -> Self {
        let message = message.into();
        let start: String = message.trim().chars().take_while(|c| !c.is_control()).take(40).collect();
        Self {
            name: start.trim_end().into(),
            agent: agent.into(),
            message,
            when,
            target: Target::Isolated,
            is_enabled: true,
            delete_after_run: false,
            model: None,
            thinking: None,
            timeout: None,
            budget: Budget::default(),
            settings: Settings::new(),
            maker: None,
        }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let is_name = |name: &str| {
            !name.trim().is_empty()
                && name.chars().count() <= MAX_NAME_CHARS
                && !name.contains(char::is_control)
        };
        Err(Error::Invalid(if self.message.trim().is_empty() {
            "the job's message is empty".into()
        } else if self.message.len() > MAX_MESSAGE_BYTES {
            format!(
                "a job's message has at most {MAX_MESSAGE_BYTES} bytes; put the rest in a file for it to read"
            )
        } else if !is_name(&self.name)
            || !self.model.as_deref().is_none_or(is_name)
            || matches!(&self.target, Target::Session(name) if !is_name(name))
        {
            format!(
                "the name of a job, its model or its session must be one line of 1 to {MAX_NAME_CHARS} characters"
            )
        } else {
            return Ok(());
        }))
    }
}
