//! Bootstrap files, skills and memory.

mod bootstrap;
mod hidden;
mod installing;
mod memory;
mod prompts;
mod skills;
