//! Finds the credentials of the user or the machine, and renews them.
//!
//! A source that is set up and fails is an error. Going on to the next would send the work to another account.

pub(super) mod aws;
pub(super) mod context;
pub(super) mod entra;
pub(super) mod google;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use reqsign_core::time::Timestamp;

use crate::{ErrorClass, Key, ModelError, Token, TokenSource, async_trait};

const FETCH_TIMEOUT: Duration = Duration::from_secs(60);

/// One cloud's sources of credentials, in the order in which its SDKs try them.
pub(super) trait Chain: Send + Sync + 'static {
    /// The name of the key, in messages.
    const NAME: &str;
    /// What to do if there are no credentials.
    const ADVICE: &str;

    /// What to do if a source that is set up fails.
    fn advice_after_failure() -> &'static str {
        Self::ADVICE
    }

    /// Tells this identity from others that the same chain finds in another environment.
    fn identity(&self) -> String;

    fn token(&self) -> impl Future<Output = Result<Token, Missing>> + Send;
}

/// Why a chain has no token.
pub(super) enum Missing {
    /// No source is set up. This has the error from the metadata server, if that was asked.
    NotFound(Option<reqsign_core::Error>),
    Failed(reqsign_core::Error),
}

impl From<reqsign_core::Error> for Missing {
    fn from(error: reqsign_core::Error) -> Self {
        Self::Failed(error)
    }
}

struct Source<C> {
    chain: C,
    /// Once there have been credentials, a metadata server that does not answer is down, and not absent.
    has_worked: AtomicBool,
}

pub(super) fn key<C: Chain>(chain: C) -> Key {
    Key::expiring(Source { chain, has_worked: false.into() }).named(C::NAME)
}

#[async_trait]
impl<C: Chain> TokenSource for Source<C> {
    fn identity(&self) -> String {
        format!("{} {}", C::NAME, self.chain.identity())
    }

    async fn fetch(&self) -> Result<Token, ModelError> {
        let fetched = tokio::time::timeout(FETCH_TIMEOUT, self.chain.token()).await.map_err(|_| {
            ModelError::new(ErrorClass::Timeout, format!("getting {} took over {FETCH_TIMEOUT:?}", C::NAME))
        })?;
        let error = match fetched {
            Ok(token) => {
                self.has_worked.store(true, Ordering::Relaxed);
                return Ok(token);
            }
            Err(Missing::Failed(error)) => error,
            Err(Missing::NotFound(Some(error))) if self.has_worked.load(Ordering::Relaxed) => error,
            Err(Missing::NotFound(_)) => {
                return Err(ModelError::new(
                    ErrorClass::Auth,
                    format!("found no {}; {}", C::NAME, C::ADVICE),
                ));
            }
        };
        // The error's context and source may quote a response, so only its message is shown.
        let message = format!("cannot get {}: {error}", C::NAME);
        Err(match error.is_retryable() {
            true => ModelError::new(ErrorClass::Server, message),
            false => ModelError::new(ErrorClass::Auth, format!("{message}; {}", C::advice_after_failure())),
        })
    }
}

fn time_until(expiry: Timestamp) -> Duration {
    expiry.as_system_time().duration_since(SystemTime::now()).unwrap_or_default()
}
