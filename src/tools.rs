//! Tools for files, commands and images, with OpenClaw's names and parameters.

mod apply_patch;
mod command_tool;
mod edit;
mod exec;
mod git_worktrees;
mod images;
mod read;
mod search;
mod workspace;
mod write;

pub use self::apply_patch::ApplyPatch;
pub use self::command_tool::CommandTool;
pub use self::edit::Edit;
pub use self::exec::{Ask, Exec, Process};
pub use self::git_worktrees::GitWorktrees;
pub use self::images::{GenerateImage, ViewImage};
pub use self::read::Read;
pub use self::search::{Find, Grep};
pub use self::workspace::Workspace;
pub use self::write::Write;
