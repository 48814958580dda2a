//! The kernel of Broodline. Most programs want the `broodline` crate, which re-exports this one
//! and adds providers, a SQLite store and tools.
//!
//! The kernel has no HTTP, SQL, files or subprocesses. It meets the world through traits:
//! [`Model`], [`Tool`], [`Hook`] and [`store::Store`] above all. Inside, one rule holds everywhere: the store is the
//! truth, mailboxes carry hints, and effects follow commits.
//!
//! ```
//! use broodline_actors::testing::ScriptedModel;
//! use broodline_actors::{Agent, Reply, Supervisor, store::Memory};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), broodline_actors::Error> {
//! let model = ScriptedModel::new(|turn| async move { Ok(Reply::text(turn.task().to_uppercase())) });
//! let supervisor = Supervisor::builder(Memory::new()).agent("shout", Agent::new(model)).start().await?;
//! let outcome = supervisor.spawn("shout", "hello").await?.wait().await?;
//! assert_eq!(outcome.result.as_deref(), Some("HELLO"));
//! supervisor.shutdown().await
//! # }
//! ```

mod agent;
mod api;
mod approval;
mod budget;
mod catalog;
mod compaction;
mod error;
mod event;
mod hook;
mod id;
mod json;
pub mod limits;
mod machine;
mod model;
mod outcome;
mod outside;
#[doc(hidden)]
pub mod past;
mod policy;
mod registry;
mod runtime;
mod schema;
mod secret_string;
mod secrets;
pub mod store;
mod supervision;
pub mod testing;
mod text;
mod time;
mod tool;
mod worker;
mod worktree;

pub use agent::{Agent, Visibility};
pub use api::{
    Assignment, Builder, Context, Delivery, Events, Handle, HookContext, Note, Preview, Receipt, Retry,
    Spawn, Supervisor, ToolContext,
};
pub use approval::{Approval, Consent, Permission};
pub use async_trait::async_trait;
pub use budget::{Budget, Spend};
pub use compaction::{CompactionCause, CompactionResult};
pub use error::{BoxError, Error};
pub use event::{Event, EventKind};
pub use hook::{Advice, Hook, HookPoint, Moment, PromptPart};
pub use id::{CallId, SessionId};
pub use limits::Limits;
pub use model::{
    ErrorClass, Image, Key, KeyHealth, KeyRest, Keys, Message, Model, ModelError, Models, Money, Price,
    Reply, Request, Thinking, Token, TokenSource, ToolCall, Usage,
};
pub use outcome::{EndReason, Failure, FailureKind, Outcome};
pub use outside::OutsideAgent;
pub use policy::{Profile, ToolRule};
pub use registry::{Progress, Row, Settings, Spec, Status, Wait, WaitReason};
pub use runtime::LaneLoad;
pub use schemars;
pub use secret_string::SecretString;
pub use serde_json;
pub use store::{Listing, NoteSwap};
pub use supervision::{OnFailure, Restarts};
pub use time::Timestamp;
pub use tool::{Arguments, FnTool, Lease, NotStarted, Refused, Term, Tool, ToolDefinition, ToolStatus};
pub use worktree::{Worktree, Worktrees};

/// For fields that are left out of the stored JSON while they have nothing to say.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
