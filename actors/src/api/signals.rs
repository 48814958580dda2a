//! Sends signals: typed values that a session takes when it is ready for them.

use futures_util::future::BoxFuture;
use serde::Serialize;

use super::handle::Handle;
use super::receipt::Receipt;
use crate::limits::MAX_SIGNAL_BYTES;
use crate::machine::{Mail, SignalMail};
use crate::types::operation::stored_name;
use crate::types::validate::check_name;
use crate::{Error, Timestamp};

/// A [signal](Handle::signal) about to be sent. Await it for its [`Receipt`].
#[derive(Debug)]
#[must_use = "nothing is sent until this is awaited"]
pub struct Signal {
    to: Handle,
    topic: String,
    json: Result<String, Error>,
    key: Option<String>,
}

impl Handle {
    /// Sends a value that a worker takes with [`receive`](crate::Context::receive), or an agent with its `wait` tool.
    /// Await the result: once that returns, the signal survives a crash.
    ///
    /// It interrupts nothing, and is kept until it is asked for. The signals of a topic are received in the order in
    /// which they were stored.
    #[doc(alias = "notify", alias = "send_event")]
    pub fn signal(&self, topic: impl Into<String>, value: impl Serialize) -> Signal {
        let json = crate::json::encode(&value)
            .map_err(|error| Error::Invalid(format!("the signal cannot be stored as JSON: {error}")));
        Signal { to: self.clone(), topic: topic.into(), json, key: None }
    }
}

impl Signal {
    /// Makes it safe to send again. The session drops a signal whose topic and key are those of one of its last
    /// [`MAX_SIGNAL_KEYS`](crate::limits::MAX_SIGNAL_KEYS), and the receipt then says
    /// [`Repeat`](crate::Delivery::Repeat).
    #[doc(alias = "idempotency_key")]
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    async fn send(self) -> Result<Receipt, Error> {
        let Self { to, topic, json, key } = self;
        check_name("topic", &topic)?;
        let secrets = &to.runtime().catalog.secrets;
        let key = key.map(|key| stored_name("key", &key, secrets)).transpose()?;
        let json = json?;
        if json.len() > MAX_SIGNAL_BYTES {
            return Err(Error::Invalid(format!("the signal is over the limit of {MAX_SIGNAL_BYTES} bytes")));
        }
        let (topic, value) = (secrets.redacted(topic).into(), secrets.redacted(json).into());
        to.post(Mail::Signal(SignalMail { topic, value, key, sent_at: Timestamp::now() })).await
    }
}

impl IntoFuture for Signal {
    type Output = Result<Receipt, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.send())
    }
}
