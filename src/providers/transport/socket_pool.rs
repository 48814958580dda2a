//! Keeps each session's WebSocket open between the calls of a tool loop.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::Upgraded;
use serde_json::Value;
use tokio::time::Instant;
use tokio_tungstenite::WebSocketStream;

use crate::SessionId;

const MAX_IDLE_SOCKETS: usize = 64;
const MAX_IDLE_TIME: Duration = Duration::from_secs(300);
/// After a socket fails, calls use SSE for this long.
const COOLDOWN: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct SocketPool {
    /// A socket leaves this map while it is in use, so cancelling a call closes it.
    idle: Mutex<HashMap<SessionId, Chain>>,
    failed_at: Mutex<Option<Instant>>,
}

/// A socket whose last response made tool calls, which the next request can continue from.
pub(crate) struct Chain {
    pub(crate) socket: WebSocketStream<Upgraded>,
    pub(crate) since: Instant,
    /// The length and hash of the history that the response answered.
    pub(crate) history_len: usize,
    pub(crate) history_hash: u64,
    pub(crate) response_id: String,
    pub(crate) call_ids: Vec<Value>,
}

impl SocketPool {
    pub(crate) fn take(&self, session: SessionId) -> Option<Chain> {
        self.idle.lock().remove(&session)
    }

    pub(crate) fn put(&self, session: SessionId, chain: Chain) {
        let mut idle = self.idle.lock();
        idle.retain(|_, chain| chain.since.elapsed() < MAX_IDLE_TIME);
        if idle.len() < MAX_IDLE_SOCKETS {
            idle.insert(session, chain);
        }
    }

    pub(crate) fn start_cooldown(&self) {
        *self.failed_at.lock() = Some(Instant::now());
    }

    pub(crate) fn is_cooling_down(&self) -> bool {
        self.failed_at.lock().is_some_and(|at| at.elapsed() < COOLDOWN)
    }
}

impl fmt::Debug for SocketPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SocketPool").finish_non_exhaustive()
    }
}
