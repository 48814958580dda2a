//! Tools for files, commands, images and the web, with OpenClaw's names and parameters.

#[cfg(any(feature = "browser", feature = "web"))]
mod addresses;
mod apply_patch;
#[cfg(feature = "browser")]
mod browser;
mod canvas;
mod command_tool;
mod edit;
mod exec;
mod git_worktrees;
mod images;
mod line_ends;
mod lookalikes;
#[cfg(feature = "mcp")]
mod mcp;
#[cfg(feature = "pdf")]
mod pdf;
mod read;
mod search;
mod text_file;
#[cfg(feature = "web")]
mod web_fetch;
#[cfg(any(feature = "browser", feature = "web"))]
mod web_text;
mod workspace;
mod write;

#[cfg(any(feature = "browser", feature = "web"))]
pub use self::addresses::AddressRule;
pub use self::apply_patch::ApplyPatch;
#[cfg(feature = "browser")]
pub use self::browser::Browser;
pub use self::canvas::Canvas;
pub use self::command_tool::CommandTool;
pub use self::edit::Edit;
pub use self::exec::{Ask, Exec, Process};
pub use self::git_worktrees::GitWorktrees;
pub use self::images::{GenerateImage, ViewImage};
#[cfg(feature = "mcp")]
pub use self::mcp::{McpError, McpServer, McpTool};
#[cfg(feature = "pdf")]
pub use self::pdf::Pdf;
pub use self::read::Read;
#[doc(hidden)]
pub use self::search::repeat_search;
pub use self::search::{Find, Grep};
#[cfg(feature = "web")]
pub use self::web_fetch::WebFetch;
pub use self::workspace::Workspace;
pub use self::write::Write;
