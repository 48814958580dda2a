//! Remembers which thinking levels a model has refused, so that the next session need not find out again.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Thinking;

/// A refusal may have been due to one request, or to a server that has since changed.
const MEMORY: Duration = Duration::from_secs(3_600);

/// By model and wanted level, how many [substitutes](Thinking::substitute) were refused before one was accepted.
#[derive(Default)]
pub(crate) struct ThinkingRefusals(Mutex<BTreeMap<(String, Thinking), (u8, Instant)>>);

impl ThinkingRefusals {
    pub(crate) fn count(&self, model: &str, wanted: Thinking) -> u8 {
        let known = self.0.lock().get(&(model.into(), wanted)).copied();
        known.filter(|(_, at)| at.elapsed() < MEMORY).map_or(0, |(count, _)| count)
    }

    pub(crate) fn accepted_after(&self, model: &str, wanted: Thinking, count: u8) {
        self.0.lock().insert((model.into(), wanted), (count, Instant::now()));
    }
}
