//! Scales down the images that a provider would refuse. The history keeps the originals.

mod refused;
mod scale;

use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use parking_lot::Mutex;

pub(crate) use self::refused::RefusedImages;
use crate::{Image, Message};

/// The cache is emptied when it would grow beyond this.
const MAX_CACHE_BYTES: usize = 64 << 20;
const BYTES_PER_ENTRY: usize = 64;

/// Every request carries all of a history's images, so each result is kept.
#[derive(Debug, Default)]
pub(crate) struct ScaledImages {
    cache: Mutex<Cache>,
    /// Decoding takes much memory, so one image is scaled at a time.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Debug, Default)]
struct Cache {
    /// The smaller copy of each image by its hash, or `None` if it is sent as it is.
    copies: HashMap<u64, Option<Image>>,
    bytes: usize,
}

impl ScaledImages {
    pub(super) async fn fit<'a>(&self, messages: &'a [Message]) -> Cow<'a, [Message]> {
        let mut fitted = Cow::Borrowed(messages);
        for (position, message) in messages.iter().enumerate() {
            for (index, image) in message.images().iter().enumerate() {
                if let Some(copy) = self.smaller_copy(image).await
                    && let Message::User { images, .. } | Message::Tool { images, .. } =
                        &mut fitted.to_mut()[position]
                {
                    images[index] = copy;
                }
            }
        }
        fitted
    }

    async fn smaller_copy(&self, image: &Image) -> Option<Image> {
        let mut hasher = DefaultHasher::new();
        image.hash(&mut hasher);
        let key = hasher.finish();
        let cached = || self.cache.lock().copies.get(&key).cloned();
        if let Some(copy) = cached() {
            return copy;
        }
        let _turn = self.turn.lock().await;
        if let Some(copy) = cached() {
            return copy;
        }
        let original = image.clone();
        let copy = tokio::task::spawn_blocking(move || scale::smaller_copy(&original)).await.ok().flatten();
        let bytes = BYTES_PER_ENTRY + copy.as_ref().map_or(0, |copy| copy.base64().len());
        let mut cache = self.cache.lock();
        if cache.bytes + bytes > MAX_CACHE_BYTES {
            *cache = Cache::default();
        }
        cache.bytes += bytes;
        cache.copies.insert(key, copy.clone());
        copy
    }
}
