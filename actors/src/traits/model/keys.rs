//! API keys, expiring tokens, and the stored health of each key.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::types::secrets::Secrets;
use crate::{ErrorClass, ModelError, SecretString, Timestamp};

/// The API keys of one provider, in order of preference.
#[derive(Clone, Debug)]
#[doc(alias("KeyPool", "credentials"))]
pub struct Keys {
    pub(crate) pool: String,
    pub(crate) keys: Arc<[Key]>,
}

impl Keys {
    /// Creates a list of keys. Models that name the same `pool` share the health of their keys. An unnamed
    /// key is named after its position, counting from 1.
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
    /// A hash of the key, under which its health is stored.
    pub(crate) fingerprint: String,
    source: Source,
    redaction: Arc<Mutex<Redaction>>,
}

/// The supervisors that redact a key's tokens although something else uses them.
#[derive(Default)]
struct Redaction {
    latest: Vec<SecretString>,
    by: Vec<Weak<Secrets>>,
}

impl Redaction {
    fn add(&mut self, token: &Token) {
        self.latest = token.others.iter().chain([&token.secret]).cloned().collect();
        for secrets in self.by.iter().filter_map(Weak::upgrade) {
            self.latest.iter().for_each(|secret| secrets.learn(secret));
        }
    }
}

#[derive(Clone)]
enum Source {
    Fixed(SecretString),
    Expiring(Arc<dyn TokenSource>, Arc<Mutex<Option<Arc<Fetch>>>>),
}

/// A source of expiring tokens, such as OAuth access tokens.
///
/// # Contract
///
/// - [`fetch`](Self::fetch) is called once however many sessions are waiting. It is never cancelled, so it
///   must enforce its own timeout.
/// - It is called again shortly before the token expires, and when a provider refuses the token.
/// - An [`ErrorClass::Auth`] error puts the key in cooldown. A transient error is retried.
#[async_trait]
pub trait TokenSource: Send + Sync + 'static {
    /// Identifies this source across restarts. Only a hash of it is stored.
    fn identity(&self) -> String;

    /// Gets a new token.
    async fn fetch(&self) -> Result<Token, ModelError>;
}

/// A token from a [`TokenSource`].
#[derive(Clone, Debug)]
pub struct Token {
    secret: SecretString,
    renew_at: Option<Timestamp>,
    /// Other secrets that came with it, which must also be redacted.
    others: Vec<SecretString>,
}

impl Token {
    /// Creates a token. Without a `lifetime`, it is used until a provider refuses it.
    pub fn new(secret: impl Into<SecretString>, lifetime: Option<Duration>) -> Self {
        let renew_at =
            lifetime.map(|life| Timestamp::now() + (life - (life / 10).min(Duration::from_secs(60))));
        Self { secret: secret.into(), renew_at, others: Vec::new() }
    }

    /// Adds another secret to redact from everything stored, such as a new refresh token.
    pub fn and_secret(mut self, secret: impl Into<SecretString>) -> Self {
        self.others.push(secret.into());
        self
    }
}

/// The fetch of one token, shared by all the calls that use it.
struct Fetch {
    token: Shared<BoxFuture<'static, Result<Token, ModelError>>>,
    is_refused: AtomicBool,
    /// Whether the token replaces a refused one and has not yet been accepted.
    is_unproven: AtomicBool,
}

/// The secret for one call.
pub(crate) struct Credential {
    token: Token,
    fetch: Option<Arc<Fetch>>,
}

impl Key {
    /// Creates a key whose tokens come from this source.
    pub fn expiring(source: impl TokenSource) -> Self {
        Self::with(&source.identity(), Source::Expiring(Arc::new(source), Arc::default()))
    }

    fn with(identity: &str, source: Source) -> Self {
        let hash = Uuid::new_v5(&Uuid::NAMESPACE_OID, identity.as_bytes()).as_u128() >> 80;
        Self { name: String::new(), fingerprint: format!("{hash:012x}"), source, redaction: Arc::default() }
    }

    /// Sets the name used in messages and by [`Agent::prefer_key`](crate::Agent::prefer_key).
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// The key's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A hash that tells it from other keys. That of an expiring key is the same for all its tokens.
    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    /// Whether the key comes from a [`TokenSource`], and so is a bearer token.
    pub fn is_token(&self) -> bool {
        self.fixed().is_none()
    }

    /// Returns the fixed key or a current token.
    pub async fn secret(&self) -> Result<SecretString, ModelError> {
        Ok(self.credential().await?.token.secret)
    }

    /// Has the next use fetch a new token, if the current one is still this one, which a server has refused.
    pub fn expire(&self, refused: &str) {
        if let Source::Expiring(_, current) = &self.source
            && let Some(fetch) = current.lock().as_ref()
            && let Some(Ok(token)) = fetch.token.clone().now_or_never()
            && token.secret.expose_secret() == refused
        {
            fetch.is_refused.store(true, Ordering::Relaxed);
        }
    }

    /// Adds its current secret to `secrets`, and each later one before it is used.
    pub(crate) fn redact_in(&self, secrets: &Arc<Secrets>) {
        let mut redaction = self.redaction.lock();
        redaction.latest.iter().chain(self.fixed()).for_each(|secret| secrets.learn(secret));
        redaction.by.retain(|other| other.strong_count() > 0);
        redaction.by.push(Arc::downgrade(secrets));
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
                let start =
                    || Fetch::start(Arc::clone(source), Arc::clone(&self.redaction), replaces_refused);
                Arc::clone(current.get_or_insert_with(start))
            }
        };
        Ok(Credential { token: fetch.token.clone().await?, fetch: Some(fetch) })
    }
}

impl Fetch {
    /// Fetches in a separate task, because cancelling a refresh could lose a single-use refresh token.
    fn start(source: Arc<dyn TokenSource>, redaction: Arc<Mutex<Redaction>>, is_unproven: bool) -> Arc<Self> {
        let task =
            tokio::spawn(async move { source.fetch().await.inspect(|token| redaction.lock().add(token)) });
        let token =
            task.map(|joined| joined.unwrap_or_else(|error| Err(ModelError::local(error.to_string()))));
        Arc::new(Self {
            token: token.boxed().shared(),
            is_refused: false.into(),
            is_unproven: is_unproven.into(),
        })
    }

    fn is_stale(&self) -> bool {
        let has_expired = |token: &Token| token.renew_at.is_some_and(|at| at <= Timestamp::now());
        self.is_refused.load(Ordering::Relaxed)
            || self
                .token
                .clone()
                .now_or_never()
                .is_some_and(|fetched| fetched.as_ref().map_or(true, has_expired))
    }
}

impl Credential {
    pub(crate) fn secret(&self) -> &SecretString {
        &self.token.secret
    }

    pub(crate) fn all_secrets(&self) -> impl Iterator<Item = &SecretString> {
        self.token.others.iter().chain([&self.token.secret])
    }

    /// Records the result of a call. Returns `true` if a new token may fix the error, in which case the key
    /// is not to blame.
    pub(crate) fn report(&self, error: Option<&ModelError>) -> bool {
        let Some(fetch) = &self.fetch else { return false };
        match error {
            None => fetch.is_unproven.store(false, Ordering::Relaxed),
            Some(error) if error.class == ErrorClass::Auth => {
                fetch.is_refused.store(true, Ordering::Relaxed);
                return !fetch.is_unproven.load(Ordering::Relaxed);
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

/// The recorded failures of a key. Its JSON is part of the stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct KeyHealth {
    /// The cooldown after an authentication or billing error, which applies to every model.
    pub refusal: Option<KeyRest>,
    /// The cooldowns that apply to one model: after a rate limit, or a refusal of that model alone.
    pub limits: BTreeMap<String, KeyRest>,
}

/// A key's cooldown, which works as a circuit breaker. After `until`, one call at a time probes the key, and
/// only a successful call ends the cooldown.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[doc(alias("cooldown", "CircuitBreaker"))]
pub struct KeyRest {
    /// The class of the last failure.
    pub class: ErrorClass,
    /// The message of the last failure.
    pub message: String,
    /// The number of consecutive failures. Calls that were in flight together count as one.
    pub strikes: u32,
    /// The key is not used before this time while there is an alternative.
    pub until: Timestamp,
    /// When the key may be tried if there is no alternative.
    pub last_resort_at: Timestamp,
}
