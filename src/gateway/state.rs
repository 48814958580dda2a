//! Connects the parts of a running gateway to each other, and to the events of its supervisors.

use std::sync::{Arc, OnceLock, Weak};

use axum::extract::FromRef;

use super::admission::Admission;
use super::background::Shutdown;
use super::board::Board;
use super::channels::Channels;
use super::error::ApiError;
use super::generation::{Generation, Generations};
use super::metrics::Metrics;
use super::reload::Reloader;
use super::runs::Runs;
use super::status::StatusReporter;
use crate::{Event, Spec, Timestamp};

/// The state of the router. A handler extracts only the parts that it uses.
#[derive(Clone)]
pub(crate) struct GatewayState {
    pub(crate) shutdown: Shutdown,
    pub(crate) generations: Arc<Generations>,
    pub(crate) reloader: Reloader,
    pub(crate) admission: Arc<Admission>,
    pub(crate) runs: Arc<Runs>,
    pub(crate) board: Arc<Board>,
    pub(crate) channels: Arc<Channels>,
    pub(crate) status: Arc<StatusReporter>,
    pub(crate) metrics: Arc<Metrics>,
}

macro_rules! extractable {
    ($($field:ident: $part:ty),*) => {$(
        impl FromRef<GatewayState> for $part {
            fn from_ref(state: &GatewayState) -> Self {
                state.$field.clone()
            }
        }
    )*};
}

extractable! {
    shutdown: Shutdown,
    generations: Arc<Generations>,
    reloader: Reloader,
    admission: Arc<Admission>,
    runs: Arc<Runs>,
    board: Arc<Board>,
    channels: Arc<Channels>,
    status: Arc<StatusReporter>,
    metrics: Arc<Metrics>
}

impl GatewayState {
    pub(crate) fn new(first: Arc<Generation>, reloader: Reloader) -> Self {
        let shutdown = Shutdown::default();
        let generations = Arc::new(Generations::new(first));
        let admission = Arc::new(Admission::new(generations.clone(), shutdown.clone()));
        let board = Arc::new(Board::new(generations.clone()));
        let runs =
            Runs { generations: generations.clone(), admission: admission.clone(), board: board.clone() };
        let channels = Arc::new(Channels::new(&generations, &admission, &board, &shutdown));
        let status = StatusReporter {
            generations: generations.clone(),
            channels: channels.clone(),
            started_at: Timestamp::now(),
        };
        Self {
            shutdown,
            generations,
            reloader,
            admission,
            runs: Arc::new(runs),
            board,
            channels,
            status: Arc::new(status),
            metrics: Arc::default(),
        }
    }
}

/// Lets a supervisor's tools and event listener reach the gateway.
///
/// It is set late because the first supervisor starts before the gateway exists, and is weak because the gateway
/// owns its supervisors.
#[derive(Clone, Default)]
pub(crate) struct WeakGateway(Arc<OnceLock<Weak<GatewayState>>>);

impl WeakGateway {
    pub(crate) fn set(&self, state: &Arc<GatewayState>) {
        self.0.get_or_init(|| Arc::downgrade(state));
    }

    pub(crate) fn upgrade(&self) -> Result<Arc<GatewayState>, ApiError> {
        let state = self.0.get().and_then(Weak::upgrade);
        state.ok_or_else(|| ApiError::unavailable("The gateway is not running."))
    }

    pub(crate) fn on_event(&self, spec: &Spec, event: &Event) {
        if let Ok(state) = self.upgrade() {
            state.board.on_event(spec, event);
            state.metrics.on_event(spec, event);
            state.channels.on_event(spec, event);
        }
    }
}
