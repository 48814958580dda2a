//! What embedders, the command line and the server all use: there is no other way into the kernel.

mod approvals;
mod assignment;
mod builder;
mod context;
mod events;
mod handle;
mod hook_context;
pub(crate) mod import;
mod note;
mod notes;
mod preview;
mod receipt;
mod retry;
mod spawn;
mod supervisor;
mod tool_context;

pub use self::assignment::Assignment;
pub use self::builder::Builder;
pub use self::context::Context;
pub use self::events::Events;
pub use self::handle::Handle;
pub use self::hook_context::HookContext;
pub use self::note::Note;
pub use self::preview::Preview;
pub use self::receipt::{Delivery, Receipt};
pub use self::retry::Retry;
pub use self::spawn::Spawn;
pub use self::supervisor::Supervisor;
pub use self::tool_context::ToolContext;
