//! The handle through which the API and the `gateway` tool ask for a reload.
//!
//! The lifecycle task does the work, so a client that gives up half way cannot leave two supervisors running.

use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};

use super::error::ApiError;

#[derive(Serialize, JsonSchema)]
pub(crate) struct Reloaded {
    /// Names a change of the config that has not taken effect.
    pub(crate) warning: Option<&'static str>,
}

/// A request for a reload is the sender of its result.
pub(crate) type ReloadRequest = oneshot::Sender<Result<Reloaded, ApiError>>;

#[derive(Clone)]
pub(crate) struct Reloader(pub(crate) mpsc::UnboundedSender<ReloadRequest>);

impl Reloader {
    pub(crate) async fn reload(&self) -> Result<Reloaded, ApiError> {
        let (request, result) = oneshot::channel();
        self.0.send(request).map_err(|_| ApiError::shutting_down())?;
        result.await.map_err(|_| ApiError::shutting_down())?
    }
}
