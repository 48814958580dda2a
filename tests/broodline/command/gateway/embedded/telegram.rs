//! The Telegram bot of docs/channels.md, against a mock of Telegram's API.

use std::time::Duration;

use axum::http::StatusCode;
use axum::routing::post;
use broodline::async_trait;
use broodline::gateway::{Channel, ChannelError, ChannelOptions, IncomingMessage, OutgoingMessage, Polled};
use serde_json::{Value, json};

use super::{Home, Site, stop};

const OWNER: &str = "12345";
/// Any sender can spend tokens, so everyone else is ignored.
const ALLOWED: [&str; 2] = [OWNER, "67890"];
/// Telegram takes 4,096 characters, and may count one `char` as two.
const CHARS_PER_MESSAGE: usize = 2048;

struct Telegram {
    client: reqwest::Client,
    /// It contains the bot's token.
    url: String,
}

impl Telegram {
    async fn call(&self, method: &str, body: Value) -> Result<Value, ChannelError> {
        // Errors are logged, and reqwest's would show the URL.
        let failed = |error: reqwest::Error| ChannelError::temporary(error.without_url());
        let request =
            self.client.post(format!("{}/{method}", self.url)).header("content-type", "application/json");
        let response = request.body(body.to_string()).send().await.map_err(failed)?;
        let status = response.status().as_u16();
        let mut reply: Value =
            serde_json::from_slice(&response.bytes().await.map_err(failed)?).unwrap_or_default();
        let cause = format!("{method}: {status} {}", reply["description"]).into();
        Err(match status {
            200 => return Ok(reply["result"].take()),
            429 => ChannelError::RateLimited(Duration::from_secs(
                reply["parameters"]["retry_after"].as_u64().unwrap_or(5),
            )),
            // The message is invalid, or the bot is blocked. A retry would hold up that chat forever.
            400 | 403 => ChannelError::Undeliverable(cause),
            // The token is wrong or has been revoked.
            401 | 404 => ChannelError::Fatal(cause),
            _ => ChannelError::Temporary(cause),
        })
    }
}

#[async_trait]
impl Channel for Telegram {
    async fn poll(&self, cursor: Option<&str>) -> Result<Polled, ChannelError> {
        let mut offset: i64 = cursor.and_then(|cursor| cursor.parse().ok()).unwrap_or(0);
        let updates = self.call("getUpdates", json!({"offset": offset, "timeout": 30})).await?;
        let mut messages = Vec::new();
        for update in updates.as_array().into_iter().flatten() {
            offset = update["update_id"].as_i64().map_or(offset, |id| id + 1);
            let posted = &update["message"];
            let sender = posted["from"]["id"].to_string();
            if let Some(text) = posted["text"].as_str()
                && ALLOWED.contains(&sender.as_str())
            {
                // This id comes back as `reply_to`, so it is the message's and not the update's.
                let mut message = IncomingMessage::new(posted["message_id"].to_string(), sender, text);
                if posted["chat"]["type"] != "private" {
                    message.group = Some(posted["chat"]["id"].to_string());
                    message.is_for_agent = text.contains("@my_bot");
                }
                messages.push(message);
            }
        }
        Ok(Polled::new(messages, offset.to_string()))
    }

    async fn send(&self, message: &OutgoingMessage) -> Result<(), ChannelError> {
        let content = &message.content;
        let mut reply_to = content.reply_to.as_ref().and_then(|id| id.parse::<i64>().ok());
        let text: Vec<char> =
            format!("{}\n{}", content.text, content.media.join("\n")).trim().chars().collect();
        for part in text.chunks(CHARS_PER_MESSAGE) {
            let mut body = json!({"chat_id": message.to, "text": String::from_iter(part)});
            if let Some(id) = reply_to.take() {
                body["reply_parameters"] = json!({"message_id": id, "allow_sending_without_reply": true});
            }
            self.call("sendMessage", body).await?;
        }
        Ok(())
    }
}

#[test]
fn the_manual_shows_this_bot() {
    let source = include_str!("telegram.rs");
    let example = &source[source.find("const OWNER").unwrap()..source.find("#[test]").unwrap()];
    assert!(include_str!("../../../../../docs/channels.md").contains(example));
}

#[tokio::test]
async fn the_bot_ignores_strangers_splits_an_answer_and_goes_on_after_a_refusal() {
    let update = |id: i64, from: i64, text: &str| {
        let message = json!({"message_id": 100 + id, "from": {"id": from}, "chat": {"id": from, "type": "private"}, "text": text});
        json!({"update_id": id, "message": message})
    };
    let long = format!("say [[reply_to_current]]{}", "x".repeat(CHARS_PER_MESSAGE + 1));
    let updates = [update(1, 666, "say stranger"), update(2, 12345, "say refused"), update(3, 12345, &long)];
    let get_updates = move |body: String| async move {
        let offset = serde_json::from_str::<Value>(&body).unwrap()["offset"].as_i64();
        let unread: Vec<_> = updates.iter().filter(|update| update["update_id"].as_i64() >= offset).collect();
        json!({"ok": true, "result": unread}).to_string()
    };
    let (sender, mut sent) = tokio::sync::mpsc::unbounded_channel();
    let send_message = move |body: String| async move {
        let body: Value = serde_json::from_str(&body).unwrap();
        let status = if body["text"] == "refused" { StatusCode::BAD_REQUEST } else { StatusCode::OK };
        sender.send(body).unwrap();
        (status, "{}")
    };
    let api =
        axum::Router::new().route("/getUpdates", post(get_updates)).route("/sendMessage", post(send_message));
    let api = Site::serve(api).await;
    let home = Home::new().await;
    let bot = Telegram { client: api.client.clone(), url: api.url.clone() };
    let options = ChannelOptions::default().owner(OWNER).queue(broodline::gateway::QueueMode::Followup);
    let gateway = home.builder().await.channel("telegram", bot, options).start().await.unwrap();

    assert_eq!(sent.recv().await.unwrap(), json!({"chat_id": OWNER, "text": "refused"}));
    let first = sent.recv().await.unwrap();
    assert_eq!(first["text"], "x".repeat(CHARS_PER_MESSAGE));
    assert_eq!(first["reply_parameters"]["message_id"], 103);
    assert_eq!(sent.recv().await.unwrap(), json!({"chat_id": OWNER, "text": "x"}));
    assert!(home.model.requests().iter().all(|seen| seen.heard("stranger") == 0));
    stop(gateway).await;
}

#[tokio::test]
async fn the_bots_errors_do_not_show_its_token() {
    // The port is bound, and nothing listens on it.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let bot = Telegram { client, url: format!("http://{}/bot1:SECRET", closed.local_addr().unwrap()) };
    let error = bot.poll(None).await.unwrap_err();
    assert!(matches!(error, ChannelError::Temporary(_)) && !format!("{error} {error:?}").contains("SECRET"));
}
