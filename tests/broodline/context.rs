//! What an agent knows.

mod bootstrap;
mod installing;
mod memory;
mod prompts;
mod skills;
