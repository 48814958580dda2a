//! What an agent knows.

mod bootstrap;
mod hidden;
mod installing;
mod memory;
mod prompts;
mod skills;
