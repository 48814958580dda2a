//! Caches the resources that a session's commands share, such as a temporary directory or a container.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::{BoxError, Lease};

/// A map whose values are created on first use and dropped with their last user.
#[derive(derive_more::Debug)]
#[debug("WeakCache")]
pub(super) struct WeakCache<K, V>(Mutex<HashMap<K, Weak<OnceCell<Arc<V>>>>>);

impl<K: Eq + Hash, V: Send + Sync + 'static> WeakCache<K, V> {
    /// The value for this key, if it has been made and still has a user.
    #[cfg(target_os = "linux")]
    pub(super) fn existing(&self, key: &K) -> Option<Arc<V>> {
        self.0.lock().get(key)?.upgrade()?.get().cloned()
    }

    /// Returns the value, creating it if needed, and a handle that keeps it cached. A lease keeps a new value cached
    /// until the lease is revoked.
    pub(super) async fn get(
        &self,
        key: K,
        lease: Option<&Lease>,
        make: impl Future<Output = Result<V, BoxError>>,
    ) -> Result<(Arc<V>, Arc<OnceCell<Arc<V>>>), BoxError> {
        let slot = {
            let mut entries = self.0.lock();
            entries.retain(|_, slot| slot.strong_count() > 0);
            let entry = entries.entry(key).or_default();
            let slot = entry.upgrade().unwrap_or_default();
            *entry = Arc::downgrade(&slot);
            slot
        };
        let make = || async {
            let made = Arc::new(make.await?);
            if let Some(lease) = lease.cloned() {
                let slot = Arc::clone(&slot);
                tokio::spawn(async move {
                    lease.revoked().await;
                    let _ = tokio::task::spawn_blocking(move || drop(slot)).await;
                });
            }
            Ok::<_, BoxError>(made)
        };
        let made = Arc::clone(slot.get_or_try_init(make).await?);
        Ok((made, slot))
    }
}

impl<K, V> Default for WeakCache<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}
