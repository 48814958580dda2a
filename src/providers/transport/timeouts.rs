//! How long a streamed reply may go without each kind of sign of life.
//!
//! A model can think for a long time and show nothing, so every limit is a multiple of the idle timeout, and the
//! stronger the sign, the longer the limit.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::Transport;
use crate::providers::reply_builder::Activity;
use crate::{ErrorClass, ModelError};

/// Some models send nothing while they read the prompt and think.
const FIRST_TOKEN_FACTOR: u32 = 3;
/// Some providers queue a request, or hold back a tool's arguments, and send keep-alives meanwhile.
const KEEP_ALIVE_FACTOR: u32 = 5;
/// Hidden thinking arrives as empty pieces of the reply.
const EMPTY_CONTENT_FACTOR: u32 = 20;

/// Limits the time for which one call may receive no bytes at all.
pub(crate) struct Silence<'a> {
    transport: &'a Transport,
    has_begun: AtomicBool,
}

/// Limits the time for which a stream may send events that add nothing to the reply.
pub(super) struct Stall<'a> {
    transport: &'a Transport,
    /// These are `None` while events arrive back to back, which avoids reading the clock.
    content_at: Option<Instant>,
    growth_at: Option<Instant>,
}

impl<'a> Silence<'a> {
    pub(crate) fn new(transport: &'a Transport) -> Self {
        Self { transport, has_begun: false.into() }
    }

    pub(super) fn reply_began(&self) {
        self.has_begun.store(true, Ordering::Relaxed);
    }

    pub(crate) async fn limit<T>(&self, read: impl Future<Output = T>) -> Result<T, ModelError> {
        let factor = if self.has_begun.load(Ordering::Relaxed) { 1 } else { FIRST_TOKEN_FACTOR };
        let limit = self.transport.idle_timeout.saturating_mul(factor);
        timeout(limit, read).await.map_err(|_| self.transport.silent_for(limit))
    }
}

impl<'a> Stall<'a> {
    pub(super) fn new(transport: &'a Transport) -> Self {
        Self { transport, content_at: None, growth_at: None }
    }

    pub(super) fn observe(&mut self, activity: Activity) {
        let since = |at: Option<Instant>| Some(at.unwrap_or_else(Instant::now));
        (self.content_at, self.growth_at) = match activity {
            Activity::Growth => (None, None),
            Activity::EmptyContent => (None, since(self.growth_at)),
            Activity::KeepAlive => (since(self.content_at), since(self.growth_at)),
        };
    }

    pub(super) fn is_growing(&self) -> bool {
        self.growth_at.is_none()
    }

    /// The time since the reply last grew.
    pub(super) fn elapsed(&mut self) -> Duration {
        self.growth_at.get_or_insert_with(Instant::now).elapsed()
    }

    pub(super) fn time_left(&mut self) -> Duration {
        let without_content = self.content_at.get_or_insert_with(Instant::now).elapsed();
        let left = self.limit(KEEP_ALIVE_FACTOR).saturating_sub(without_content);
        left.min(self.limit(EMPTY_CONTENT_FACTOR).saturating_sub(self.elapsed()))
    }

    pub(super) fn into_error(mut self) -> ModelError {
        let (what, factor) = if self.elapsed() >= self.limit(EMPTY_CONTENT_FACTOR) {
            ("empty pieces of its reply", EMPTY_CONTENT_FACTOR)
        } else {
            ("keep-alives", KEEP_ALIVE_FACTOR)
        };
        let (address, limit) = (self.transport.address(), self.limit(factor));
        ModelError::new(ErrorClass::Timeout, format!("{address} sent nothing but {what} for {limit:?}"))
    }

    fn limit(&self, factor: u32) -> Duration {
        self.transport.idle_timeout.saturating_mul(factor)
    }
}
