use deadpool_postgres::PoolError;
use tokio::time::error::Elapsed;

use crate::store::StoreError;

/// The classes of SQLSTATE that pass by themselves: the connection, a transaction's state (which takes in a timeout and
/// a server that has become a standby), a deadlock, resources, a lock, and an operator's doing.
const PASSING: [&str; 6] = ["08", "25", "40", "53", "55P03", "57"];

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("{0}")]
    Passing(String),
    #[error("{0}")]
    Lasting(String),
}

impl Fault {
    pub(super) fn explain(self, shown: &str) -> StoreError {
        match self {
            Self::Passing(cause) => {
                StoreError::Offline(format!("the store {shown} cannot be reached: {cause}"))
            }
            Self::Lasting(cause) => StoreError::Failed(format!("cannot use the store {shown}: {cause}")),
        }
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        match (error.as_db_error(), std::error::Error::source(&error)) {
            (Some(said), _) if PASSING.iter().any(|class| said.code().code().starts_with(class)) => {
                Self::Passing(said.message().into())
            }
            (Some(said), _) => Self::Lasting(said.message().into()),
            (None, Some(cause)) if cause.is::<std::io::Error>() => Self::Passing(cause.to_string()),
            (None, Some(cause)) if !error.is_closed() => Self::Lasting(format!("{error}: {cause}")),
            (None, _) => Self::Passing(error.to_string()),
        }
    }
}

/// Whatever keeps a connection from being made may be mended while we wait.
impl From<PoolError> for Fault {
    fn from(error: PoolError) -> Self {
        Self::Passing(if let PoolError::Backend(error) = error {
            Self::from(error).to_string()
        } else {
            error.to_string()
        })
    }
}

impl From<Elapsed> for Fault {
    fn from(_: Elapsed) -> Self {
        Self::Passing("it did not answer in time".into())
    }
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self::Lasting(error.to_string())
    }
}
