//! The trait for code that observes or intercepts sessions, and the points at which it is called.

mod advice;

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::advice::{Advice, PromptPart};
use crate::types::display_as_stored;
use crate::{BoxError, CompactionCause, CompactionResult, HookContext, Outcome, SessionId, Spec, ToolStatus};

/// Code that is called at chosen [points](HookPoint) in the life of every session.
///
/// # Contract
///
/// - At a [guard](HookPoint::is_guard) point the session waits for the hook and follows its [`Advice`]. An
///   error, a panic or a timeout counts as a refusal. Guards run in the order in which they were added, and
///   each sees the changes made by earlier ones.
/// - The three guards at the start of a task also receive each later message, answer and steer, as `task`
///   with `mid_task` set. Only a refusal has any effect then.
/// - At all other points the hook only observes. Its advice is ignored and its failure is logged.
/// - A guard or a `BeforeCompaction` hook runs again if the process crashes before its result is stored.
///   Other hooks run after the event is stored, at most once, so a crash may skip them.
/// - The future is dropped at its timeout. A guard's future is also dropped on a steer, a kill or a shutdown.
#[async_trait]
#[doc(alias("middleware", "interceptor", "guardrail"))]
pub trait Hook: Send + Sync + 'static {
    /// The name shown in refusals and logs. It is read once, as are `points` and `timeout`.
    fn name(&self) -> &str;

    /// The points at which it is called.
    fn points(&self) -> Vec<HookPoint>;

    /// How long a call may take.
    fn timeout(&self) -> Duration {
        Duration::from_secs(10)
    }

    /// Whether the hook should run at the start of this session's task. This is asked only for the three task
    /// guards, and must be quick. A session to which no hook applies skips that step.
    fn applies_to(&self, _point: HookPoint, _session: &Spec) -> bool {
        true
    }

    /// Handles one call.
    async fn call(&self, moment: &Moment, cx: &HookContext) -> Result<Advice, BoxError>;
}

macro_rules! moments {
    ($($(#[doc = $doc:literal])+ $name:ident { $($field:ident: $kind:ty),* },)*) => {
        /// The event that a [`Hook`] is called with. As JSON it is one flat object, whose `hook` field names
        /// the point.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(tag = "hook", rename_all = "snake_case")]
        #[non_exhaustive]
        #[allow(missing_docs, reason = "each variant explains its fields")]
        #[doc(alias("HookEvent", "HookInput"))]
        pub enum Moment {
            $($(#[doc = $doc])+ #[non_exhaustive] $name { $($field: $kind),* },)*
        }

        /// A point in a session's life at which hooks are called. Each has its variant of [`Moment`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[non_exhaustive]
        #[doc(alias("HookKind", "lifecycle"))]
        pub enum HookPoint {
            $($(#[doc = $doc])+ $name,)*
        }

        impl Moment {
            /// The point at which this event occurs.
            pub fn point(&self) -> HookPoint {
                match self {
                    $(Self::$name { .. } => HookPoint::$name,)*
                }
            }
        }
    };
}

moments! {
    /// A task is starting. The guard may choose another [model](Advice::model), which the session then keeps.
    BeforeModelResolve { task: String, model: String, mid_task: bool },
    /// A root's task is starting. The guard's [parts](Advice::part) and [settings](Advice::setting) apply to
    /// the whole tree.
    BeforeSnapshot { task: String, mid_task: bool },
    /// A task is starting with these tools. The guard's [parts](Advice::part) apply only to this session.
    BeforePromptBuild { task: String, tools: Vec<String>, mid_task: bool },
    /// A tool call or a check is about to run. The guard may replace its [arguments](Advice::arguments).
    BeforeToolCall { tool: String, arguments: Value },
    /// A tool call has finished.
    AfterToolCall { tool: String, arguments: Value, status: ToolStatus, output: String },
    /// These turns are about to be replaced by a summary. The session waits for the hook.
    BeforeCompaction { cause: CompactionCause, transcript: String },
    /// A compaction has finished. The note is the text that replaces the dropped turns.
    AfterCompaction { result: CompactionResult, tokens_before: u64, tokens_after: u64, note: Option<String> },
    /// The session is about to spawn a child. The guard may refuse.
    SubagentSpawning { agent: String, task: String, label: Option<String> },
    /// The session has spawned a child.
    SubagentSpawned { child: SessionId, title: String },
    /// The session is a child, and has finished a task.
    SubagentEnded { outcome: Outcome },
    /// The session, at any depth, has finished a task.
    AgentEnd { outcome: Outcome },
    /// The session has started.
    SessionStart {},
    /// The session has ended. A retry may still reopen it.
    SessionEnd { outcome: Outcome },
}

display_as_stored!(HookPoint);

impl HookPoint {
    /// Whether a hook at this point can change or refuse what happens.
    pub fn is_guard(self) -> bool {
        matches!(
            self,
            Self::BeforeModelResolve
                | Self::BeforeSnapshot
                | Self::BeforePromptBuild
                | Self::BeforeToolCall
                | Self::SubagentSpawning
        )
    }
}

/// The hooks of a supervisor, with their settings read once.
#[derive(Default)]
pub(crate) struct Hooks(Vec<RegisteredHook>);

/// A hook together with its settings.
pub(crate) struct RegisteredHook {
    pub(crate) name: String,
    pub(crate) timeout: Duration,
    pub(crate) hook: Box<dyn Hook>,
    points: Vec<HookPoint>,
}

impl Hooks {
    pub(crate) fn add(&mut self, hook: impl Hook) {
        self.0.push(RegisteredHook {
            name: hook.name().into(),
            timeout: hook.timeout(),
            points: hook.points(),
            hook: Box::new(hook),
        });
    }

    pub(crate) fn at(&self, point: HookPoint) -> impl Iterator<Item = &RegisteredHook> {
        self.0.iter().filter(move |registered| registered.points.contains(&point))
    }

    /// The hooks at this task guard that [apply](Hook::applies_to) to the session.
    pub(crate) fn for_task(&self, point: HookPoint, session: &Spec) -> Vec<&RegisteredHook> {
        self.at(point).filter(|registered| registered.hook.applies_to(point, session)).collect()
    }

    pub(crate) fn has(&self, point: HookPoint) -> bool {
        self.at(point).next().is_some()
    }

    pub(crate) fn has_observers(&self) -> bool {
        self.0.iter().flat_map(|registered| &registered.points).any(|point| !point.is_guard())
    }
}
