//! The ways in which a command stops short, and their exit codes.

use std::io;
use std::process::ExitCode;

use broodline::Error;
use broodline::app;
use broodline::config::SettingError;
use broodline::store::StoreError;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::ui::terminal;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Stop {
    /// Ended otherwise than complete, or refused.
    #[error("{0}")]
    Failed(String),
    /// Bad usage or config.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Interrupted(String),
    /// A tree waits for an answer, and there is no terminal to ask at.
    #[error("{1}")]
    Asked(broodline::SessionId, String),
    /// Whoever read our output has gone, as `head` does.
    #[error("the output was closed")]
    ClosedPipe,
}

impl Stop {
    pub(crate) fn report(self) -> ExitCode {
        let (code, message) = match self {
            Self::Failed(_) => (1, format!("error: {self}")),
            Self::Usage(_) => (2, format!("error: {self}")),
            Self::Interrupted(message) | Self::Asked(_, message) => (130, message),
            Self::ClosedPipe => return ExitCode::SUCCESS,
        };
        terminal::note(&message);
        ExitCode::from(code)
    }
}

impl From<Error> for Stop {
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

impl From<broodline::gateway::Error> for Stop {
    fn from(error: broodline::gateway::Error) -> Self {
        match error {
            broodline::gateway::Error::Supervisor(error) => error.into(),
            other => Self::Failed(other.to_string()),
        }
    }
}

impl From<StoreError> for Stop {
    fn from(error: StoreError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<broodline::config::Error> for Stop {
    fn from(error: broodline::config::Error) -> Self {
        Self::Usage(error.to_string())
    }
}

impl From<SettingError> for Stop {
    fn from(error: SettingError) -> Self {
        Self::Usage(error.to_string())
    }
}

impl From<app::Error> for Stop {
    fn from(error: app::Error) -> Self {
        match error {
            app::Error::Supervisor(error) => error.into(),
            _ if error.is_misconfiguration() => Self::Usage(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<app::batch::Error> for Stop {
    fn from(error: app::batch::Error) -> Self {
        match error {
            app::batch::Error::App(error) => error.into(),
            _ if error.is_misconfiguration() => Self::Usage(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe {
            Self::ClosedPipe
        } else {
            Self::Failed(error.to_string())
        }
    }
}

/// Ctrl-C and SIGTERM, from the moment that this is made.
pub(crate) struct Interrupts([Signal; 2]);

impl Interrupts {
    pub(crate) fn catch() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    pub(crate) async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

/// With the signal caught, a write past the limit fails as on a full disk, and is reported so.
pub(crate) fn survive_file_size_limit() -> io::Result<()> {
    signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw())).map(drop)
}
