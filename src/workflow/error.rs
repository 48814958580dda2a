//! Why a script cannot be found or read, or has failed.

use std::io;

/// Why a script cannot be found or read, or has failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum Error {
    /// No saved workflow has this name.
    #[error("there is no workflow named `{name}`; {}", describe_known(known))]
    Unknown { name: String, known: Vec<String> },
    /// A file is missing, hidden, too large or not text.
    #[error("cannot read {file}: {cause}")]
    Unreadable { file: String, cause: String },
    /// The arguments are too large, or are not JSON.
    #[error("cannot use the args: {0}")]
    Args(String),
    /// The script does not parse, has thrown, or has passed a limit. `place` is its file, and its line if that is known.
    #[error("{place}: {message}")]
    Script { place: String, message: String },
    /// The engine could not be started, or has stopped.
    #[error("the script's engine failed: {0}")]
    Engine(#[from] io::Error),
}

fn describe_known(names: &[String]) -> String {
    match names {
        [] => "there are none in .agents/workflows or .claude/workflows".into(),
        names => format!("the workflows are: {}", names.join(", ")),
    }
}
