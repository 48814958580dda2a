//! The actors, and the background loops that the Supervisor runs beside them.

mod auth_pool;
mod background;
mod journal;
mod lane;
mod merge_queue;
mod restart_limit;
mod session;
pub(crate) mod supervisor;
