//! The definition of a job.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::privileges::CreatorLimits;
use super::when::When;
use crate::limits::MAX_NAME_CHARS;
use crate::{Budget, Error, Settings, Thinking};

/// Messages are kept small, because runners read every job each second.
const MAX_MESSAGE_BYTES: usize = 16 << 10;

/// A cron job: what to do, where, and when. Its JSON is part of the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Job {
    /// Its display name, which need not be unique. Default: the start of the message.
    pub name: String,
    /// The agent that runs it.
    pub agent: String,
    /// Its task.
    pub message: String,
    /// When it is due.
    pub when: When,
    /// Where it runs.
    pub target: Target,
    /// Whether it is enabled. Times that pass while it is disabled never fire.
    pub is_enabled: bool,
    /// Whether it is removed after a run that succeeds.
    pub delete_after_run: bool,
    /// Its [model](crate::Spawn::model). A named session keeps this, and the next three too.
    pub model: Option<String>,
    /// Its [level of thinking](crate::Spawn::thinking).
    pub thinking: Option<Thinking>,
    /// The [timeout](crate::Spawn::timeout) of a run.
    pub timeout: Option<Duration>,
    /// What the session of a run [may spend](crate::Spawn::budget).
    pub budget: Budget,
    /// Its [settings](crate::Spawn::setting). It does not run in a session that has other values for them.
    pub settings: Settings,
    /// The limits of the session that created it with the `cron` tool, if one did.
    #[serde(rename = "maker")]
    pub(super) creator: Option<CreatorLimits>,
}

/// Where a job runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Target {
    /// In a new root each time, on the lane `cron`.
    Isolated,
    /// In its agent's [session](crate::Spawn::session) of this name, once that is idle. The main one is `main`.
    Session(String),
}

impl Job {
    /// Makes an enabled, isolated job.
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
            creator: None,
        }
    }

    pub(super) fn validate(&self) -> Result<(), Error> {
        let session = if let Target::Session(name) = &self.target { Some(name) } else { None };
        let is_bad_name = |name: &String| {
            name.trim().is_empty() || name.chars().count() > MAX_NAME_CHARS || name.contains(char::is_control)
        };
        let problem = if self.message.trim().is_empty() {
            "the job's message is empty".into()
        } else if self.message.len() > MAX_MESSAGE_BYTES {
            format!(
                "a job's message has at most {MAX_MESSAGE_BYTES} bytes; put the rest in a file for it to read"
            )
        } else if [Some(&self.name), self.model.as_ref(), session].into_iter().flatten().any(is_bad_name) {
            format!(
                "the name of a job, its model or its session must be one line of 1 to {MAX_NAME_CHARS} characters"
            )
        } else {
            return Ok(());
        };
        Err(Error::Invalid(problem))
    }
}
