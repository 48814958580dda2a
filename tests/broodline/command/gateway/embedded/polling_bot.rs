//! A bot in the shape of Telegram's: it polls with an offset, has group chats, and can be blocked or revoked.

use std::time::Duration;

use broodline::async_trait;
use broodline::gateway::{
    Channel, ChannelError, ChannelOptions, Gateway, IncomingMessage, OutgoingMessage, Polled, QueueMode,
};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Home, Site, stop};
use crate::support::postgres::Schema;
use crate::support::served::send;
use crate::support::{assert_contains, eventually, until};

const OWNER: i64 = 1;
const GUEST: i64 = 2;
const GROUP: i64 = -100;

#[derive(Default)]
struct Service {
    /// An update's id is its index. Each has its chat, its sender and its text.
    updates: Vec<(i64, i64, String)>,
    /// These are the offsets of the polls so far.
    offsets: Vec<usize>,
    /// The next poll returns the updates that were confirmed already, as after a crash before the cursor was stored.
    repeats: bool,
    sent: Vec<(i64, String)>,
    attempts: usize,
    blocked_by: Option<i64>,
    is_throttled: bool,
    is_revoked: bool,
}

#[derive(Clone, Default)]
struct Bot(watch::Sender<Service>);

#[async_trait]
impl Channel for Bot {
    async fn poll(&self, cursor: Option<&str>) -> Result<Polled, ChannelError> {
        let offset = cursor.map_or(0, |cursor| cursor.parse().unwrap());
        self.0.send_modify(|service| service.offsets.push(offset));
        let mut changes = self.0.subscribe();
        let service = changes.wait_for(|it| it.updates.len() > offset || it.is_revoked).await.unwrap();
        if service.is_revoked {
            return Err(ChannelError::Fatal("401 Unauthorized".into()));
        }
        let updates = service.updates.iter().enumerate().skip(if service.repeats { 0 } else { offset });
        let messages = updates.map(|(id, (chat, sender, text))| {
            let mut message =
                IncomingMessage::new(id.to_string(), sender.to_string(), text.replace("@bot", ""));
            message.group = (*chat < 0).then(|| chat.to_string());
            message.is_for_agent = *chat > 0 || text.contains("@bot");
            message
        });
        Ok(Polled::new(messages.collect(), service.updates.len().to_string()))
    }

    async fn send(&self, message: &OutgoingMessage) -> Result<(), ChannelError> {
        let chat: i64 = message.to.parse().unwrap();
        assert_eq!(message.is_group, chat < 0);
        assert_ne!(message.content.text, "boom", "the bot has a bug");
        let mut result = Ok(());
        self.0.send_modify(|service| {
            service.attempts += 1;
            if service.blocked_by == Some(chat) {
                result = Err(ChannelError::Undeliverable("403 Forbidden".into()));
            } else if std::mem::take(&mut service.is_throttled) {
                result = Err(ChannelError::RateLimited(Duration::from_millis(1)));
            } else {
                service.sent.push((chat, message.content.text.clone()));
            }
        });
        result
    }
}

impl Bot {
    async fn start(&self, home: &Home) -> Gateway {
        let options = ChannelOptions::default().owner(OWNER.to_string()).queue(QueueMode::Followup);
        home.builder().await.channel("telegram", self.clone(), options).start().await.unwrap()
    }

    fn write(&self, chat: i64, sender: i64, text: &str) {
        self.0.send_modify(|service| service.updates.push((chat, sender, text.into())));
    }

    async fn wait(&self, what: &str, condition: impl FnMut(&Service) -> bool) {
        eventually(what, self.0.subscribe().wait_for(condition)).await.unwrap();
    }

    /// Waits for this many deliveries, and returns the texts of all.
    async fn sent(&self, count: usize) -> Vec<String> {
        self.wait("deliveries", |service| service.sent.len() >= count).await;
        self.0.borrow().sent.iter().map(|(_, text)| text.clone()).collect()
    }
}

async fn status_once(site: &Site, field: &str, wanted: Value) {
    let look = async || {
        let status = send(site.request(Method::GET, "/api/status")).await.ok();
        (status[field] == wanted).then_some(())
    };
    until(field, look).await;
}

#[tokio::test]
async fn polling_goes_on_from_its_cursor_after_a_restart_and_no_message_is_lost_or_doubled() {
    let home = Home::new().await;
    let bot = Bot::default();
    // That is more than a webhook's sender may have waiting. The empty one can never be stored.
    let texts: Vec<_> = (0..32).map(|number| number.to_string()).collect();
    bot.write(OWNER, OWNER, " ");
    for text in &texts[..30] {
        bot.write(OWNER, OWNER, &format!("say {text}"));
    }
    let gateway = bot.start(&home).await;
    bot.sent(30).await;
    status_once(&Site::serve(gateway.router()).await, "outbox", json!(0)).await;
    stop(gateway).await;

    bot.write(OWNER, OWNER, "say 30");
    let gateway = bot.start(&home).await;
    bot.wait("a poll", |service| service.offsets.contains(&32)).await;
    assert_eq!(bot.0.borrow().offsets, [0, 31, 31, 32]);
    bot.0.send_modify(|service| service.repeats = true);
    bot.write(OWNER, OWNER, "say 31");
    assert_eq!(bot.sent(32).await, texts);
    assert_eq!(home.model.requests().len(), 32);
    stop(gateway).await;
}

#[tokio::test]
async fn a_group_has_one_guest_session_which_answers_only_what_is_for_it() {
    let home = Home::new().await;
    let bot = Bot::default();
    let gateway = bot.start(&home).await;
    bot.write(GROUP, GUEST, "lunch at noon");
    bot.write(GROUP, OWNER, "@botwhen?");
    bot.sent(1).await;
    let [request] = home.model.requests().try_into().ok().unwrap();
    let lines: Vec<Value> = request.last().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        lines,
        [
            json!({"sender": "2", "text": "lunch at noon", "to_you": false}),
            json!({"sender": "1", "text": "when?", "to_you": true}),
        ]
    );
    let session = gateway.supervisor().named("main", "telegram:group:-100").await.unwrap().unwrap();
    assert!(session.spec.is_guest);

    bot.write(GROUP, GUEST, "/status@bot");
    assert_contains(&bot.sent(2).await[1], &["heard", "/status"]);
    bot.write(GROUP, OWNER, "/status@bot");
    assert_contains(&bot.sent(3).await[2], &["Model: local/big"]);
    assert!(bot.0.borrow().sent.iter().all(|(chat, _)| *chat == GROUP));
    stop(gateway).await;
}

#[tokio::test]
async fn an_undeliverable_message_is_dropped_and_a_throttled_one_is_sent_again() {
    let home = Home::new().await;
    let bot = Bot::default();
    bot.0.send_modify(|service| service.blocked_by = Some(GUEST));
    let gateway = bot.start(&home).await;
    bot.write(GUEST, GUEST, "say lost");
    bot.wait("an attempt", |service| service.attempts == 1).await;
    bot.0.send_modify(|service| {
        service.blocked_by = None;
        service.is_throttled = true;
    });
    bot.write(GUEST, GUEST, "say late");
    assert_eq!(bot.sent(1).await, ["late"]);
    assert_eq!(bot.0.borrow().attempts, 3);
    stop(gateway).await;
}

#[tokio::test]
async fn a_channel_that_fails_for_good_stops_and_shows_until_a_reload() {
    let home = Home::new().await;
    let bot = Bot::default();
    bot.0.send_modify(|service| service.is_revoked = true);
    let gateway = bot.start(&home).await;
    let site = Site::serve(gateway.router()).await;
    status_once(&site, "failed_channels", json!([{"name": "telegram", "error": "401 Unauthorized"}])).await;
    assert_contains(send(site.request(Method::GET, "/metrics")).await.text, &["broodline_failed_channels 1"]);

    bot.0.send_modify(|service| service.is_revoked = false);
    bot.write(OWNER, OWNER, "say back");
    assert_eq!(bot.0.borrow().offsets, [0]);
    send(site.request(Method::POST, "/api/reload")).await.ok();
    assert_eq!(bot.sent(1).await, ["back"]);
    status_once(&site, "failed_channels", json!([])).await;

    bot.write(OWNER, OWNER, "say boom");
    status_once(&site, "failed_channels", json!([{"name": "telegram", "error": "it panicked"}])).await;
    status_once(&site, "outbox", json!(1)).await;
    stop(gateway).await;
}

#[tokio::test]
async fn a_channel_needs_a_free_name_and_a_known_agent_and_takes_no_requests_by_default() {
    let home = Home::new().await;
    for (name, agent, cause) in [
        ("API", "main", "is not api"),
        ("a b", "main", "letters"),
        ("Telegram", "main", "another's"),
        ("other", "nobody", "no agent `nobody`"),
    ] {
        let builder = home.builder().await.channel("telegram", Bot::default(), ChannelOptions::default());
        let builder = builder.channel(name, Bot::default(), ChannelOptions::default().agent(agent));
        assert_contains(builder.start().await.err().unwrap(), &[cause]);
    }
    let gateway = Bot::default().start(&home).await;
    let site = Site::serve(gateway.router()).await;
    send(site.request(Method::POST, "/channels/telegram").body("{}"))
        .await
        .refused(404, &["no such channel"]);
    stop(gateway).await;
}

#[tokio::test]
async fn the_tool_policy_applies_to_an_embedded_channel_that_the_config_declares() {
    let home = Home::new().await;
    home.prepend_config("channels.telegram.kind = 'embedded'\ntools.channels.telegram.deny = 'exec'");
    let bot = Bot::default();
    let gateway = bot.start(&home).await;
    bot.write(OWNER, OWNER, "say hello");
    bot.sent(1).await;
    let [request] = home.model.requests().try_into().ok().unwrap();
    assert!(request.tools().contains(&"read") && !request.tools().contains(&"exec"));
    stop(gateway).await;
}

#[tokio::test]
async fn one_node_polls_a_channel_until_it_stops_and_then_another_does() {
    let Some(schema) = Schema::new() else { return };
    let home = Home::new().await;
    home.prepend_config(&format!("store = \"{}\"", schema.url()));
    let bot = Bot::default();
    let first = bot.start(&home).await;
    bot.wait("a poll", |service| !service.offsets.is_empty()).await;
    let second = bot.start(&home).await;
    bot.write(OWNER, OWNER, "say one");
    bot.sent(1).await;
    bot.wait("the next poll", |service| service.offsets.contains(&1)).await;
    assert_eq!(bot.0.borrow().offsets, [0, 1]);
    status_once(&Site::serve(first.router()).await, "outbox", json!(0)).await;

    stop(first).await;
    bot.write(OWNER, OWNER, "say two");
    assert_eq!(bot.sent(2).await, ["one", "two"]);
    stop(second).await;
}
