//! Whether the supervisor is running, draining or stopping, and which error stopped it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::Error;

#[derive(Default)]
pub(crate) struct Lifecycle {
    phase: watch::Sender<Phase>,
    is_draining: AtomicBool,
    failure: OnceLock<Error>,
    halted: CancellationToken,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Running,
    Stopping,
    Stopped,
}

impl Lifecycle {
    /// Stops the granting of slots. Each session returns its own once its calls have finished.
    pub(crate) fn begin_drain(&self) {
        self.is_draining.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.is_draining.load(Ordering::Relaxed)
    }

    /// Stops admitting work. The Supervisor actor then shuts everything down.
    pub(crate) fn begin_shutdown(&self) {
        self.phase.send_if_modified(|phase| {
            let was_running = *phase == Phase::Running;
            if was_running {
                *phase = Phase::Stopping;
            }
            was_running
        });
    }

    /// Shuts down with an error and cancels all work, because going on could acknowledge what is not stored.
    pub(crate) fn halt(&self, error: Error) {
        tracing::debug!(%error, "halting");
        let _ = self.failure.set(error);
        self.begin_shutdown();
        self.halted.cancel();
    }

    /// A token that a [halt](Self::halt) cancels.
    pub(crate) fn halt_token(&self) -> CancellationToken {
        self.halted.child_token()
    }

    pub(crate) fn finish_shutdown(&self) {
        self.phase.send_replace(Phase::Stopped);
    }

    pub(crate) fn is_stopping(&self) -> bool {
        *self.phase.borrow() != Phase::Running
    }

    /// Resolves once a shutdown has begun.
    pub(crate) async fn stopping(&self) {
        let _ = self.phase.subscribe().wait_for(|phase| *phase != Phase::Running).await;
    }

    /// Resolves once every call has ended and every tree is released.
    pub(crate) async fn stopped(&self) {
        let _ = self.phase.subscribe().wait_for(|phase| *phase == Phase::Stopped).await;
    }

    pub(crate) fn failure(&self) -> Option<&Error> {
        self.failure.get()
    }

    /// The error for a request that a shutdown or a halt has cut off.
    pub(crate) fn stop_error(&self) -> Error {
        self.failure().cloned().unwrap_or(Error::ShutDown)
    }
}
