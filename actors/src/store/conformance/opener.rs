//! How the suite gets at the store under test.

use async_trait::async_trait;

use crate::store::Store;

/// Opens one set of data again and again, as several processes would. A closure that returns a boxed store is an
/// opener.
#[async_trait]
pub trait Opener: Send + Sync {
    /// Opens the data as a new owner.
    async fn open(&self) -> Box<dyn Store>;

    /// Makes this owner dead, as if its process had been killed. Others must be able to claim its trees on return.
    ///
    /// The default drops the store. One that holds a lease can [release](Store::release) it instead.
    async fn kill(&self, store: Box<dyn Store>) {
        drop(store);
    }
}

#[async_trait]
impl<F: Fn() -> Box<dyn Store> + Send + Sync> Opener for F {
    async fn open(&self) -> Box<dyn Store> {
        self()
    }
}
