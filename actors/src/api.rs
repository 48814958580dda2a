//! What embedders, the command line and the server all use: there is no other way into the engine.

mod builder;
mod events;
mod handle;
mod spawn;
mod supervisor;

pub use self::builder::Builder;
pub use self::events::Events;
pub use self::handle::Handle;
pub use self::spawn::Spawn;
pub use self::supervisor::Supervisor;
