//! Carries a function's request to continue as new to the task that runs it, which then drops the function.

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::runtime::mailbox::NextGeneration;

#[derive(Default)]
pub(super) struct GenerationRequest {
    next: Mutex<Option<NextGeneration>>,
    is_made: Notify,
}

impl GenerationRequest {
    /// Of several requests, the first stands.
    pub(super) fn request(&self, next: NextGeneration) {
        self.next.lock().get_or_insert(next);
        self.is_made.notify_one();
    }

    pub(super) async fn requested(&self) -> NextGeneration {
        loop {
            self.is_made.notified().await;
            if let Some(next) = self.next.lock().take() {
                return next;
            }
        }
    }
}
