use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::broadcast;

use crate::SessionId;

/// Broadcast channels by session, each of which exists only while someone listens. Publishing never
/// waits, and costs one look-up where nobody does.
pub(crate) struct Topics<T> {
    channels: Arc<Channels<T>>,
    capacity: usize,
}

/// It is asked for each delta, and ids are random, so the hash is a quick one.
type Channels<T> = DashMap<SessionId, broadcast::Sender<T>, hashlink::DefaultHashBuilder>;

pub(crate) struct Subscription<T> {
    pub(crate) receiver: broadcast::Receiver<T>,
    /// Declared second, so that it drops after the receiver.
    _cleanup: Cleanup<T>,
}

struct Cleanup<T> {
    channels: Arc<Channels<T>>,
    topic: SessionId,
}

impl<T: Clone> Topics<T> {
    pub(super) fn new(capacity: usize) -> Self {
        Self { channels: Arc::default(), capacity }
    }

    pub(crate) fn subscribe(&self, topic: SessionId) -> Subscription<T> {
        let receiver =
            self.channels.entry(topic).or_insert_with(|| broadcast::Sender::new(self.capacity)).subscribe();
        Subscription { receiver, _cleanup: Cleanup { channels: Arc::clone(&self.channels), topic } }
    }

    pub(super) fn publish<I: IntoIterator<Item = T>>(&self, topic: SessionId, items: impl FnOnce() -> I) {
        if let Some(channel) = self.channels.get(&topic) {
            items().into_iter().for_each(|item| drop(channel.send(item)));
        }
    }
}

impl<T> Drop for Cleanup<T> {
    fn drop(&mut self) {
        self.channels.remove_if(&self.topic, |_, channel| channel.receiver_count() == 0);
    }
}
