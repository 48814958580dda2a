use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::catalog::SpawnOptions;
use crate::{Budget, Error, Handle};

/// A session about to be continued, from [`Handle::retry`]. Await it.
#[derive(Debug)]
#[must_use = "nothing is retried until this is awaited"]
pub struct Retry {
    handle: Handle,
    message: Option<String>,
    terms: SpawnOptions,
}

impl Retry {
    pub(super) fn new(handle: Handle) -> Self {
        Self { handle, message: None, terms: SpawnOptions::default() }
    }

    /// Tells it how to go on. A worker gets this as its [instruction](crate::Context::instruction).
    pub fn message(self, message: impl Into<String>) -> Self {
        Self { message: Some(message.into()), ..self }
    }

    /// Goes on with another model.
    pub fn model(mut self, name: impl Into<String>) -> Self {
        self.terms.model = Some(name.into());
        self
    }

    /// Gives it this long, instead of the time that it had before. Zero is no limit.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.terms.timeout = Some(timeout);
        self
    }

    /// Replaces those of its limits that this budget has. What it has spent still counts.
    pub fn budget(mut self, budget: Budget) -> Self {
        self.terms.budget = budget;
        self
    }
}

impl IntoFuture for Retry {
    type Output = Result<(), Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            self.handle.runtime().retry(self.handle.row().await?, self.message, self.terms).await?;
            self.handle.runtime().drive(self.handle.spec.tree).await
        })
    }
}
