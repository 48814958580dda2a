//! Keys, and tokens that expire.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::SecretString;
use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{ErrorClass, ModelError, Timestamp};

/// The keys of one provider, in order of preference.
#[derive(Clone, Debug)]
pub struct Keys {
    pub(crate) pool: String,
    pub(crate) keys: Arc<[Key]>,
}

impl Keys {
    /// Models that name the same `pool` share what is learnt of their keys. A key with no name gets
    /// its place in the list, from 1.
    pub fn new(pool: impl Into<String>, keys: impl IntoIterator<Item = impl Into<Key>>) -> Self {
        let named = |(key, number): (Key, usize)| {
            if key.name.is_empty() { key.named(number.to_string()) } else { key }
        };
        Self { pool: pool.into(), keys: keys.into_iter().map(Into::into).zip(1..).map(named).collect() }
    }

    /// The keys, in order.
    pub fn as_slice(&self) -> &[Key] {
        &self.keys
    }
}

/// A fixed API key, which any string converts to, or a source of expiring tokens.
#[derive(Clone)]
pub struct Key {
    name: String,
    /// A hash, under which its health is stored.
    pub(crate) fingerprint: String,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Fixed(SecretString),
    Expiring(Arc<dyn TokenSource>, Arc<Mutex<Option<Arc<Fetch>>>>),
}

/// Gives tokens that expire.
///
/// # Contract
///
/// [`fetch`](Self::fetch) is called once however many sessions wait, and is never cancelled, so it
/// must time out by itself. It is called again shortly before the token expires, and when a provider
/// refuses it. An [`ErrorClass::Auth`] error rests the key; a passing one is retried.
#[async_trait]
pub trait TokenSource: Send + Sync + 'static {
    /// Tells this source from others, across restarts. Only a hash of it is stored.
    fn identity(&self) -> String;

    /// Gets a new token.
    async fn fetch(&self) -> Result<Token, ModelError>;
}

/// What a [`TokenSource`] gives.
#[derive(Clone, Debug)]
pub struct Token {
    secret: SecretString,
    renew_at: Option<Timestamp>,
    /// Secrets that came with it.
    others: Vec<SecretString>,
}

impl Token {
    /// With no `lifetime`, it is used until a provider refuses it.
    pub fn new(secret: impl Into<SecretString>, lifetime: Option<Duration>) -> Self {
        let renew_at =
            lifetime.map(|life| Timestamp::now() + (life - (life / 10).min(Duration::from_secs(60))));
        Self { secret: secret.into(), renew_at, others: Vec::new() }
    }

    /// Has this kept out of the store too, as a new refresh token must be.
    pub fn and_secret(mut self, secret: impl Into<SecretString>) -> Self {
        self.others.push(secret.into());
        self
    }
}

/// One token, from when it is first asked for.
struct Fetch {
    token: Shared<BoxFuture<'static, Result<Token, ModelError>>>,
    is_refused: AtomicBool,
    /// It replaces a refused token, and has not worked yet.
    is_on_trial: AtomicBool,
}

/// The secret for one call.
pub(crate) struct Credential {
    token: Token,
    fetch: Option<Arc<Fetch>>,
}

impl Key {
    /// A key whose tokens come from this source.
    pub fn expiring(source: impl TokenSource) -> Self {
        Self::with(&source.identity(), Source::Expiring(Arc::new(source), Arc::default()))
    }

    fn with(identity: &str, source: Source) -> Self {
        let hash = Uuid::new_v5(&Uuid::NAMESPACE_OID, identity.as_bytes()).as_u128() >> 80;
        Self { name: String::new(), fingerprint: format!("{hash:012x}"), source }
    }

    /// Names it, for messages and for [`Agent::prefer_key`](crate::Agent::prefer_key).
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it comes from a [`TokenSource`].
    #[doc(hidden)]
    pub fn is_token(&self) -> bool {
        self.fixed().is_none()
    }

    /// The key itself, or a current token.
    pub async fn secret(&self) -> Result<SecretString, ModelError> {
        Ok(self.credential().await?.token.secret)
    }

    pub(crate) fn fixed(&self) -> Option<&SecretString> {
        if let Source::Fixed(secret) = &self.source { Some(secret) } else { None }
    }

    pub(crate) async fn credential(&self) -> Result<Credential, ModelError> {
        let fetch = match &self.source {
            Source::Fixed(secret) => {
                return Ok(Credential { token: Token::new(secret.clone(), None), fetch: None });
            }
            Source::Expiring(source, current) => {
                let mut current = current.lock();
                let stale = current.take_if(|fetch| fetch.is_stale());
                let replaces_refused = stale.is_some_and(|stale| stale.is_refused.load(Ordering::Relaxed));
                Arc::clone(current.get_or_insert_with(|| Fetch::start(Arc::clone(source), replaces_refused)))
            }
        };
        Ok(Credential { token: fetch.token.clone().await?, fetch: Some(fetch) })
    }
}

impl Fetch {
    /// A task of its own, because a refresh that is dropped half way can lose a single-use refresh token.
    fn start(source: Arc<dyn TokenSource>, is_on_trial: bool) -> Arc<Self> {
        let task = tokio::spawn(async move { source.fetch().await });
        let token =
            task.map(|joined| joined.unwrap_or_else(|error| Err(ModelError::local(error.to_string()))));
        Arc::new(Self {
            token: token.boxed().shared(),
            is_refused: false.into(),
            is_on_trial: is_on_trial.into(),
        })
    }

    fn is_stale(&self) -> bool {
        let has_lapsed = |token: &Token| token.renew_at.is_some_and(|at| at <= Timestamp::now());
        self.is_refused.load(Ordering::Relaxed)
            || self
                .token
                .clone()
                .now_or_never()
                .is_some_and(|fetched| fetched.as_ref().map_or(true, has_lapsed))
    }
}

impl Credential {
    pub(crate) fn secret(&self) -> &SecretString {
        &self.token.secret
    }

    pub(crate) fn all_secrets(&self) -> impl Iterator<Item = &SecretString> {
        self.token.others.iter().chain([&self.token.secret])
    }

    /// Notes how the call went. `true` if a new token may mend it, so that the key is not to blame.
    pub(crate) fn report(&self, error: Option<&ModelError>) -> bool {
        let Some(fetch) = &self.fetch else { return false };
        match error {
            None => fetch.is_on_trial.store(false, Ordering::Relaxed),
            Some(error) if error.class == ErrorClass::Auth => {
                fetch.is_refused.store(true, Ordering::Relaxed);
                return !fetch.is_on_trial.load(Ordering::Relaxed);
            }
            Some(_) => {}
        }
        false
    }
}

impl From<SecretString> for Key {
    fn from(secret: SecretString) -> Self {
        Self::with(secret.expose_secret(), Source::Fixed(secret.clone()))
    }
}

impl From<String> for Key {
    fn from(secret: String) -> Self {
        SecretString::from(secret).into()
    }
}

impl From<&str> for Key {
    fn from(secret: &str) -> Self {
        SecretString::from(secret).into()
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").field("name", &self.name).finish_non_exhaustive()
    }
}

/// What is known against a key. Its JSON is part of the stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct KeyHealth {
    /// It was refused or has no credit, whatever the model.
    pub refusal: Option<KeyRest>,
    /// Its rate limits, by model: one model's exhausted quota says nothing of another's.
    pub limits: BTreeMap<String, KeyRest>,
}

/// A key's time out. It ends only when a call succeeds: after `until`, one call at a time tries.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KeyRest {
    /// The class of the last failure.
    pub class: ErrorClass,
    /// Its message.
    pub message: String,
    /// The failures in a row. Calls that were in flight together count as one.
    pub strikes: u32,
    /// It is left alone until then, as long as anything else can serve.
    pub until: Timestamp,
    /// When it may be tried if nothing else can.
    pub last_resort_at: Timestamp,
}
