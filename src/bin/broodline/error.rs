//! The ways in which a command can fail. Each has its exit code, and carries the message for the user.

use std::io;

use broodline::Error;
use broodline::app;
use broodline::config::SettingError;
use broodline::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum CliError {
    /// A run did not complete, or a request was refused. The exit code is 1.
    #[error("{0}")]
    Failed(String),
    /// The arguments or the config are wrong. The exit code is 2.
    #[error("{0}")]
    Usage(String),
    /// The command stopped early, and can be resumed. The exit code is 130.
    #[error("{0}")]
    Interrupted(String),
    /// A tree waits for an answer, and there is no terminal to ask at. The exit code is 130.
    #[error("{1}")]
    Asked(broodline::SessionId, String),
    /// Whoever read our output has gone, as `head` does. The exit code is 0.
    #[error("the output was closed")]
    ClosedPipe,
}

impl From<Error> for CliError {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(_)
            | Error::TooLarge { .. }
            | Error::UnknownAgent { .. }
            | Error::UnusableModel { .. } => Self::Usage(error.to_string()),
            Error::UnknownTarget { .. } => {
                Self::Failed(format!("{error}; `broodline tree` lists the sessions"))
            }
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<broodline::gateway::Error> for CliError {
    fn from(error: broodline::gateway::Error) -> Self {
        match error {
            broodline::gateway::Error::Supervisor(error) => error.into(),
            other => Self::Failed(other.to_string()),
        }
    }
}

impl From<StoreError> for CliError {
    fn from(error: StoreError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<broodline::config::Error> for CliError {
    fn from(error: broodline::config::Error) -> Self {
        Self::Usage(error.to_string())
    }
}

impl From<SettingError> for CliError {
    fn from(error: SettingError) -> Self {
        Self::Usage(error.to_string())
    }
}

impl From<app::Error> for CliError {
    fn from(error: app::Error) -> Self {
        match error {
            app::Error::Supervisor(error) => error.into(),
            _ if error.is_misconfiguration() => Self::Usage(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<app::batch::Error> for CliError {
    fn from(error: app::batch::Error) -> Self {
        match error {
            app::batch::Error::App(error) => error.into(),
            _ if error.is_misconfiguration() => Self::Usage(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<io::Error> for CliError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe {
            Self::ClosedPipe
        } else {
            Self::Failed(error.to_string())
        }
    }
}
