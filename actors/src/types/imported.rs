//! The description of a conversation that ran in another program.

use crate::{EndReason, FailureKind, Image, Reply, Settings, Thinking, Timestamp};

/// A session that ran in another program, to be stored by an [`Import`](crate::import::Import). A root is
/// stored as idle, and any other session as ended.
///
/// The stored history is valid whatever steps are added. A call without a result gets one that says so, and a
/// result without a call is dropped. Texts are redacted, and truncated to the [limits](crate::limits).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ImportedSession {
    /// The session key, `agent:<agent>:<name>`. The supervisor must have that agent.
    pub key: String,
    /// The key of the session that spawned it.
    pub parent: Option<String>,
    /// Its first task. Default: its first message.
    pub task: Option<String>,
    /// A short name for display.
    pub label: Option<String>,
    /// The model to continue with, which is not checked until it is used. Default: its agent's or its
    /// parent's.
    pub model: Option<String>,
    /// Its thinking level. Default: its agent's or its parent's.
    pub thinking: Option<Thinking>,
    /// Settings that are added to its parent's, and override them.
    pub settings: Settings,
    /// The names of the only tools that it may have. Its parent's list also applies.
    pub tools: Option<Vec<String>>,
    /// When it began.
    pub started_at: Timestamp,
    /// When its last task ended. It is never before its last step.
    pub ended_at: Timestamp,
    /// How the last task ended, if there is no failure. Default: complete.
    pub end_reason: EndReason,
    /// The error that ended it.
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
    /// Creates a root session with no steps.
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

    /// Adds a user message.
    pub fn told(&mut self, at: Timestamp, text: impl Into<String>, images: Vec<Image>) {
        self.steps.push((at, ImportedStep::Told { text: text.into(), images }));
    }

    /// Adds a reply. Its [`native`](Reply::native) data is dropped, because it is bound to the original
    /// prompt.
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

    /// Replaces all earlier steps with this summary in the history that the model sees. The log keeps them.
    pub fn summarised(&mut self, at: Timestamp, summary: impl Into<String>) {
        self.steps.push((at, ImportedStep::Summarised(summary.into())));
    }
}
