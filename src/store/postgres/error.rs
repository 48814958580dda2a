//! The PostgreSQL store's failures, and which of them are transient.

use deadpool::managed::{BuildError, PoolError};
use tokio::task::JoinError;
use tokio::time::error::Elapsed;

use super::tls::TlsError;
use crate::ModelError;
use crate::store::StoreError;

/// The SQLSTATE classes and codes of transient failures.
const TRANSIENT_STATES: [&str; 6] = [
    "08",    // The connection failed.
    "25",    // The transaction timed out, or the server has become a standby.
    "40",    // A deadlock rolled the transaction back.
    "53",    // The server is out of some resource.
    "55P03", // A lock was not available.
    "57",    // An operator intervened.
];

#[derive(Debug, thiserror::Error)]
pub(super) enum ConnectError {
    #[error("{}", describe(.0))]
    Driver(#[from] tokio_postgres::Error),
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] TlsError),
    #[error("cannot get its password: {}", .0.message)]
    Password(#[from] ModelError),
    #[error(transparent)]
    Interrupted(#[from] JoinError),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("{}", describe(.0))]
    Driver(#[from] tokio_postgres::Error),
    #[error("{}", describe_pool(.0))]
    Connect(#[from] PoolError<ConnectError>),
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] TlsError),
    #[error("the server did not answer in time")]
    Timeout(#[from] Elapsed),
    #[error(transparent)]
    Pool(#[from] BuildError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    DamagedRow(StoreError),
    #[error("the database's encoding must be UTF8")]
    Encoding,
    #[error("its format is {0}, from a newer version of Broodline; upgrade this one")]
    NewerFormat(i32),
    #[cfg(feature = "sqlite")]
    #[error("it is not empty; name another database, or another `schema`")]
    NotEmpty,
}

impl Error {
    /// Converts it for the kernel, naming the store by an address that has no password.
    pub(super) fn into_store_error(self, address: &str) -> StoreError {
        if self.is_transient() {
            StoreError::Offline(format!("the store {address} cannot be reached: {self}"))
        } else {
            StoreError::Failed(format!("cannot use the store {address}: {self}"))
        }
    }

    fn is_transient(&self) -> bool {
        match self {
            Self::Driver(error) => match (error.code(), std::error::Error::source(error)) {
                (Some(state), _) => TRANSIENT_STATES.iter().any(|class| state.code().starts_with(class)),
                (None, Some(cause)) => cause.is::<std::io::Error>() || error.is_closed(),
                // Such an error is a closed connection or a timeout.
                (None, None) => true,
            },
            // Whatever prevents a connection may be fixed while the supervisor waits.
            Self::Connect(_) | Self::Timeout(_) => true,
            _ => false,
        }
    }
}

/// The driver's own message is only a category, such as "db error", so this looks for the cause.
fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(reported), _) => reported.message().into(),
        (None, Some(cause)) if cause.is::<std::io::Error>() => cause.to_string(),
        (None, Some(cause)) if !error.is_closed() => format!("{error}: {cause}"),
        (None, _) => error.to_string(),
    }
}

fn describe_pool(error: &PoolError<ConnectError>) -> String {
    match error {
        PoolError::Backend(error) => error.to_string(),
        other => other.to_string(),
    }
}
