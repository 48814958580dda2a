use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::{BoxError, Lease};

/// Things that commands share, each made on first use and dropped with its last user.
pub(super) struct Kept<K, V>(Mutex<HashMap<K, Weak<OnceCell<Arc<V>>>>>);

impl<K: Eq + Hash, V: Send + Sync + 'static> Kept<K, V> {
    /// The value for this key, if it has been made and still has a user.
    #[cfg(target_os = "linux")]
    pub(super) fn existing(&self, key: &K) -> Option<Arc<V>> {
        self.0.lock().get(key)?.upgrade()?.get().cloned()
    }

    /// A lease counts as a user of what is made, until it is revoked.
    pub(super) async fn get(
        &self,
        key: K,
        lease: Option<&Lease>,
        make: impl Future<Output = Result<V, BoxError>>,
    ) -> Result<(Arc<V>, Arc<OnceCell<Arc<V>>>), BoxError> {
        let holder = {
            let mut kept = self.0.lock();
            kept.retain(|_, holder| holder.strong_count() > 0);
            let entry = kept.entry(key).or_default();
            let holder = entry.upgrade().unwrap_or_default();
            *entry = Arc::downgrade(&holder);
            holder
        };
        let make = || async {
            let made = Arc::new(make.await?);
            if let Some(lease) = lease.cloned() {
                let holder = Arc::clone(&holder);
                tokio::spawn(async move {
                    lease.revoked().await;
                    let _ = tokio::task::spawn_blocking(move || drop(holder)).await;
                });
            }
            Ok::<_, BoxError>(made)
        };
        let made = Arc::clone(holder.get_or_try_init(make).await?);
        Ok((made, holder))
    }
}

impl<K, V> Default for Kept<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K, V> fmt::Debug for Kept<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kept").finish_non_exhaustive()
    }
}
