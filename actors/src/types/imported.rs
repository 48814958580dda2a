//! Sessions that took place in another program. This serves `broodline import`, and may change in any release.

use crate::{EndReason, FailureKind, Image, Reply, Settings, Thinking, Timestamp};

/// A session that took place in another program, for an [`Import`](crate::import::Import). A root comes in idle, and any other ended.
///
/// Its history is valid whatever steps it is given. A call with no result gets one that says so, a result for no
/// open call is dropped, and texts are cut to the [limits](crate::limits). Keys are taken out of them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ImportedSession {
    /// `agent:<agent>:<name>`. The supervisor must have that agent.
    pub key: String,
    /// The key of the session that spawned it.
    pub parent: Option<String>,
    /// What it was first asked to do. Default: the first thing that it was told.
    pub task: Option<String>,
    /// A short name for people.
    pub label: Option<String>,
    /// The model that it goes on with, which is not checked until then. Default: its agent's or its parent's.
    pub model: Option<String>,
    /// How hard it thinks. Default: likewise.
    pub thinking: Option<Thinking>,
    /// Laid over its parent's.
    pub settings: Settings,
    /// The only tools that it may have, by their names. Its parent's list holds too.
    pub tools: Option<Vec<String>>,
    /// When it began.
    pub started_at: Timestamp,
    /// When its last task ended. It is never before its last step.
    pub ended_at: Timestamp,
    /// How that ended, if it has no failure. Default: complete.
    pub end_reason: EndReason,
    /// What ended it in error.
    pub failure: Option<(FailureKind, String)>,
    pub(crate) steps: Vec<(Timestamp, ImportedStep)>,
}

#[derive(Clone, Debug)]
pub(crate) enum ImportedStep {
    Told { text: String, images: Vec<Image> },
    Replied { model: String, reply: Reply },
    ToolEnded { index: usize, output: Result<String, String>, images: Vec<Image> },
    Summarised(String),
}

impl ImportedSession {
    /// A root with no steps.
    pub fn new(key: impl Into<String>, started_at: Timestamp) -> Self {
        Self {
            key: key.into(),
            parent: None,
            task: None,
            label: None,
            model: None,
            thinking: None,
            settings: Settings::new(),
            tools: None,
            started_at,
            ended_at: started_at,
            end_reason: EndReason::Complete,
            failure: None,
            steps: Vec::new(),
        }
    }

    /// Adds a message to its model.
    pub fn told(&mut self, at: Timestamp, text: impl Into<String>, images: Vec<Image>) {
        self.steps.push((at, ImportedStep::Told { text: text.into(), images }));
    }

    /// Adds a reply. Its [`native`](Reply::native) is dropped, as it is bound to a prompt that is gone.
    pub fn replied(&mut self, at: Timestamp, model: impl Into<String>, reply: Reply) {
        self.steps.push((at, ImportedStep::Replied { model: model.into(), reply }));
    }

    /// Adds the result of the last reply's call at this index.
    pub fn tool_ended(
        &mut self,
        at: Timestamp,
        index: usize,
        output: Result<String, String>,
        images: Vec<Image>,
    ) {
        self.steps.push((at, ImportedStep::ToolEnded { index, output, images }));
    }

    /// Has this stand for all the steps so far in what the model sees. The log keeps them.
    pub fn summarised(&mut self, at: Timestamp, summary: impl Into<String>) {
        self.steps.push((at, ImportedStep::Summarised(summary.into())));
    }
}
