//! The contract between the kernel and the code that watches or guards its sessions.

mod advice;

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::advice::{Advice, PromptPart};
use crate::types::display_as_stored;
use crate::{BoxError, CompactionCause, CompactionResult, HookContext, Outcome, SessionId, Spec, ToolStatus};

/// Code that is called at some [`Moment`]s of every session.
///
/// # Contract
///
/// - At a [guard](HookPoint::is_guard) the session waits, and takes the [`Advice`]. An error, a panic or a timeout
///   refuses. Guards run in the order in which they were added, each seeing the changes of those before it.
/// - The three guards of a task are also given each message, answer and steer that comes later, as `task` with `mid_task`
///   set. Of their advice only a refusal counts then.
/// - Anywhere else it only observes: its advice is ignored, and its failure is logged.
/// - A guard, or a hook before a compaction, runs again if a crash comes before its verdict is stored. The others run
///   after what they are told of has been stored, so never twice; a crash may lose them.
/// - The future is dropped at its timeout, and a guard's on a steer, a kill or a shutdown.
#[async_trait]
pub trait Hook: Send + Sync + 'static {
    /// For refusals and logs. Read once, like the two settings below.
    fn name(&self) -> &str;

    /// Where it is called.
    fn points(&self) -> Vec<HookPoint>;

    /// How long a call may take.
    fn timeout(&self) -> Duration {
        Duration::from_secs(10)
    }

    /// Whether it has anything to say as a task of this session begins. It is asked for the three guards of a task alone, and
    /// must be quick. A session for which no hook has starts without that step.
    fn applies_to(&self, _point: HookPoint, _session: &Spec) -> bool {
        true
    }

    /// Handles one moment.
    async fn call(&self, moment: &Moment, cx: &HookContext) -> Result<Advice, BoxError>;
}

macro_rules! moments {
    ($($(#[doc = $doc:literal])+ $name:ident { $($field:ident: $kind:ty),* },)*) => {
        /// What a [`Hook`] is told. As JSON it is one flat object, whose `hook` is the name of its point.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(tag = "hook", rename_all = "snake_case")]
        #[non_exhaustive]
        #[allow(missing_docs, reason = "each variant explains its fields")]
        pub enum Moment {
            $($(#[doc = $doc])+ #[non_exhaustive] $name { $($field: $kind),* },)*
        }

        /// The kinds of [`Moment`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[non_exhaustive]
        pub enum HookPoint {
            $($(#[doc = $doc])+ $name,)*
        }

        impl Moment {
            /// Its kind.
            pub fn point(&self) -> HookPoint {
                match self {
                    $(Self::$name { .. } => HookPoint::$name,)*
                }
            }
        }
    };
}

moments! {
    /// A task begins. The guard may give another [model](Advice::model), which the session then keeps.
    BeforeModelResolve { task: String, model: String, mid_task: bool },
    /// A root's task begins. The guard's [parts](Advice::part) and [settings](Advice::setting) are for its whole tree.
    BeforeSnapshot { task: String, mid_task: bool },
    /// A task begins, with these tools. The guard's [parts](Advice::part) are for this session alone.
    BeforePromptBuild { task: String, tools: Vec<String>, mid_task: bool },
    /// A call, or a check, is about to run. The guard may give other [arguments](Advice::arguments).
    BeforeToolCall { tool: String, arguments: Value },
    /// A call has its result.
    AfterToolCall { tool: String, arguments: Value, status: ToolStatus, output: String },
    /// These turns are about to give way to a summary. The session waits for the hook.
    BeforeCompaction { cause: CompactionCause, transcript: String },
    /// A compaction is over. The note is what stands for the dropped turns.
    AfterCompaction { result: CompactionResult, tokens_before: u64, tokens_after: u64, note: Option<String> },
    /// The session asks for a child. The guard may refuse.
    SubagentSpawning { agent: String, task: String, label: Option<String> },
    /// It has one.
    SubagentSpawned { child: SessionId, title: String },
    /// The session, which is a child, has finished a task.
    SubagentEnded { outcome: Outcome },
    /// The session, at any depth, has finished a task.
    AgentEnd { outcome: Outcome },
    /// It has taken its first step.
    SessionStart {},
    /// It has ended. A retry may yet reopen it.
    SessionEnd { outcome: Outcome },
}

display_as_stored!(HookPoint);

impl HookPoint {
    /// Whether a hook there may change or refuse what happens.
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
        self.0.iter().filter(move |hooked| hooked.points.contains(&point))
    }

    /// Those at this guard of a task that [apply](Hook::applies_to) to the session.
    pub(crate) fn for_task(&self, point: HookPoint, session: &Spec) -> Vec<&RegisteredHook> {
        self.at(point).filter(|hooked| hooked.hook.applies_to(point, session)).collect()
    }

    pub(crate) fn has(&self, point: HookPoint) -> bool {
        self.at(point).next().is_some()
    }

    pub(crate) fn has_observers(&self) -> bool {
        self.0.iter().flat_map(|hooked| &hooked.points).any(|point| !point.is_guard())
    }
}
