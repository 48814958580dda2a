//! Tools for files and commands, with OpenClaw's names and parameters.

mod edit;
mod exec;
mod git_worktrees;
mod output;
mod process_group;
mod read;
mod workspace;
mod write;

pub use self::edit::Edit;
pub use self::exec::{Approver, Exec};
pub use self::git_worktrees::GitWorktrees;
pub use self::read::Read;
pub use self::workspace::Workspace;
pub use self::write::Write;
