//! A channel for a program of the user's own. Both ways are signed as Standard Webhooks has it.

use std::time::Duration;

use axum::http::HeaderMap;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::{Client, StatusCode, Url};
use schemars::JsonSchema;
use serde::Deserialize;
use sha2::Sha256;

use super::{Channel, Incoming, Outgoing};
use crate::config::{ChannelSettings, QueueMode};
use crate::gateway::access::text_of;
use crate::gateway::refusal::Refusal;
use crate::gateway::routes::Input;
use crate::http::{client_for, web_url};
use crate::{Timestamp, async_trait};

/// How far a signed time may lie from ours.
const TOLERANCE_SECONDS: u64 = 300;
const SEND_TIMEOUT: Duration = Duration::from_secs(20);
const SHORTEST_SECRET: usize = 16;

pub(super) struct Webhook {
    keyed: Hmac<Sha256>,
    reply_url: Url,
    client: Client,
}

/// It comes with the headers `webhook-id`, `webhook-timestamp` and `webhook-signature`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::gateway) struct Delivered {
    /// Each has a session of their own.
    sender: String,
    text: String,
    /// In place of the channel's.
    queue: Option<QueueMode>,
}

impl Webhook {
    pub(super) fn new(settings: &ChannelSettings) -> Result<Self, String> {
        let secret = settings.secret.expose_secret();
        let key = secret
            .strip_prefix("whsec_")
            .map_or(Ok(secret.into()), |encoded| BASE64_STANDARD.decode(encoded));
        let key = key.map_err(|_| "what follows `whsec_` in `secret` must be base64")?;
        let keyed = Hmac::new_from_slice(&key).ok().filter(|_| key.len() >= SHORTEST_SECRET);
        let keyed = keyed.ok_or(format!("`secret` must have {SHORTEST_SECRET} bytes or more"))?;
        let reply_url = settings.reply_url.as_ref().and_then(|url| web_url(url.expose_secret()));
        let reply_url = reply_url.ok_or("`reply_url` must be an http or https address, for the answers")?;
        let client = client_for(&reply_url).timeout(SEND_TIMEOUT).redirect(reqwest::redirect::Policy::none());
        let client = client.build().map_err(|error| error.to_string())?;
        Ok(Self { keyed, reply_url, client })
    }

    fn digest(&self, id: &str, time: &str, body: &[u8]) -> Hmac<Sha256> {
        self.keyed.clone().chain_update(format!("{id}.{time}.")).chain_update(body)
    }
}

#[async_trait]
impl Channel for Webhook {
    fn receive(&self, headers: &HeaderMap, body: &[u8]) -> Result<Vec<Incoming>, Refusal> {
        let header = |name: &str| {
            let value = text_of(headers, name).filter(|value| !value.is_empty());
            value.ok_or_else(|| Refusal::unauthorized(format!("the header `{name}` is missing")))
        };
        let (id, time) = (header("webhook-id")?, header("webhook-timestamp")?);
        let digest = self.digest(id, time, body);
        // There are several while the sender changes its secret.
        let signatures = header("webhook-signature")?.split(' ').filter_map(|it| it.strip_prefix("v1,"));
        if !signatures
            .flat_map(|it| BASE64_STANDARD.decode(it))
            .any(|it| digest.clone().verify_slice(&it).is_ok())
        {
            return Err(Refusal::unauthorized("the signature does not match"));
        }
        if !time.parse().is_ok_and(|seconds: u64| seconds.abs_diff(now()) <= TOLERANCE_SECONDS) {
            return Err(Refusal::unauthorized(
                "`webhook-timestamp` must be in seconds, and within five minutes of now",
            ));
        }
        let Delivered { sender, text, queue } = Input::read(body.to_vec().into())?;
        Ok(vec![Incoming { id: id.into(), sender, text, queue }])
    }

    async fn send(&self, message: &Outgoing) -> Result<(), String> {
        let (body, time) = (serde_json::json!(message).to_string(), now().to_string());
        let signature =
            BASE64_STANDARD.encode(self.digest(&message.id, &time, body.as_bytes()).finalize().into_bytes());
        let request = self
            .client
            .post(self.reply_url.clone())
            .header("content-type", "application/json")
            .header("webhook-id", &message.id)
            .header("webhook-timestamp", time)
            .header("webhook-signature", format!("v1,{signature}"))
            .body(body);
        let why = |error: reqwest::Error| {
            if error.is_timeout() { "did not answer in time" } else { "cannot be reached" }
        };
        match request.send().await.map_err(|error| format!("`reply_url` {}", why(error)))?.status() {
            status if status.is_success() || status == StatusCode::GONE => Ok(()),
            status => Err(format!("`reply_url` answered {status}")),
        }
    }
}

fn now() -> u64 {
    Timestamp::now().as_millis() / 1000
}
