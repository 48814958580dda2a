use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use axum::http::{HeaderMap, StatusCode};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Stage, stage};
use crate::command::column;
use crate::support::project::KEY;
use crate::support::served::{Answered, Served, send};
use crate::support::{assert_contains, eventually};

pub(super) const SECRET: &str = "a-secret-of-some-length";

fn sign(id: &str, time: &str, body: &str) -> String {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(SECRET.as_bytes())
        .unwrap()
        .chain_update(format!("{id}.{time}.{body}"));
    format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()))
}

fn now() -> u64 {
    broodline::Timestamp::now().as_millis() / 1000
}

/// The user's end of a channel.
struct Bridge {
    config: String,
    /// Every attempt, whatever it was answered.
    received: Arc<watch::Sender<Vec<Value>>>,
    status: Arc<AtomicU16>,
}

impl Bridge {
    async fn new() -> Self {
        let (received, status) = (Arc::new(watch::Sender::new(Vec::new())), Arc::new(AtomicU16::new(200)));
        let (log, answer) = (Arc::clone(&received), Arc::clone(&status));
        let receive = async move |headers: HeaderMap, body: String| {
            let header = |name: &str| headers[name].to_str().unwrap();
            assert_eq!(
                header("webhook-signature"),
                sign(header("webhook-id"), header("webhook-timestamp"), &body)
            );
            let status = StatusCode::from_u16(answer.load(Ordering::SeqCst)).unwrap();
            log.send_modify(|all| all.push(serde_json::from_str::<Value>(&body).unwrap()));
            status
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        tokio::spawn(async {
            axum::serve(listener, axum::Router::new().route("/", axum::routing::post(receive))).await
        });
        let config =
            format!("[channels.Desk]\nsecret = \"{SECRET}\"\nreply_url = \"{url}\"\nowners = \"owner\"\n");
        Self { config, received, status }
    }

    async fn until(&self, is_enough: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        eventually("a delivery", self.received.subscribe().wait_for(|all| is_enough(all)))
            .await
            .unwrap()
            .clone()
    }

    async fn texts(&self, count: usize) -> Value {
        column(&self.until(|all| all.len() >= count).await, "text")
    }
}

async fn deliver(served: &Served, id: &str, body: Value) -> Answered {
    let (time, body) = (now().to_string(), body.to_string());
    let request = served
        .anonymous(Method::POST, "/channels/desk")
        .header("webhook-id", id)
        .header("webhook-timestamp", &time);
    send(request.header("webhook-signature", format!("v1,b2xk {}", sign(id, &time, &body))).body(body)).await
}

/// The text is its own id.
async fn write(served: &Served, sender: &str, text: &str) {
    deliver(served, &text.replace('\n', " "), json!({"sender": sender, "text": text})).await.ok();
}

#[tokio::test]
async fn only_a_fresh_and_signed_message_is_taken_and_a_repeat_is_heard_once() {
    let bridge = Bridge::new().await;
    let Stage { served, server, project, .. } = &stage(&bridge.config).await;
    let (body, fresh, stale) =
        (r#"{"sender": "owner", "text": "hi"}"#, now().to_string(), (now() - 1_000).to_string());
    for (time, signature, cause) in [
        (&fresh, sign("1", &fresh, "another body"), "does not match"),
        (&fresh, sign("2", &fresh, body), "does not match"),
        (&stale, sign("1", &stale, body), "five minutes"),
        (&fresh, String::new(), "webhook-signature"),
    ] {
        let request = served
            .request(Method::POST, "/channels/desk")
            .header("webhook-id", "1")
            .header("webhook-timestamp", time);
        send(request.header("webhook-signature", signature).body(body)).await.refused(401, &[cause]);
    }
    deliver(served, "1", json!({"sender": "a\nb", "text": "hi"})).await.refused(400, &["one line"]);
    deliver(served, "1", json!({"sender": "a", "text": " "})).await.refused(400, &["needs text"]);
    deliver(served, "1", json!({"sender": "a", "text": "x".repeat(300_000)})).await.refused(413, &["limit"]);
    assert!(server.requests().is_empty());

    futures_util::future::join_all((0..5).map(|_| write(served, "one", "hello"))).await;
    bridge.texts(1).await;
    write(served, "one", "hello").await;
    write(served, "two", "hello").await;
    bridge.texts(2).await;
    deliver(served, "3", json!({"sender": "one", "text": format!("{KEY} {SECRET}")})).await.ok();
    assert_eq!(bridge.texts(3).await, json!(["heard hello", "heard hello", "heard [redacted] [redacted]"]));
    assert_eq!(
        column(&project.rows().await, "key"),
        json!(["agent:main:desk:direct:one", "agent:main:desk:direct:two"])
    );
    let stored = String::from_utf8_lossy(&std::fs::read(project.path(".broodline/store.db-wal")).unwrap())
        .into_owned();
    assert!(!stored.contains(KEY) && !stored.contains(SECRET));
}

#[tokio::test]
async fn collect_joins_the_messages_that_waited_and_followup_takes_them_one_by_one() {
    for (mode, answers) in [
        ("collect", json!(["heard slow", "heard a\n\nb"])),
        ("followup", json!(["heard slow", "heard a", "heard b"])),
    ] {
        let bridge = Bridge::new().await;
        let Stage { served, server, gate, .. } =
            &stage(&format!("{}queue = \"{mode}\"", bridge.config)).await;
        write(served, "owner", "slow").await;
        server.asked_in_all(1).await;
        write(served, "owner", "a").await;
        write(served, "owner", "b").await;
        gate.open();
        let all =
            bridge.until(|all| all.iter().any(|sent| sent["text"].as_str().unwrap().ends_with('b'))).await;
        assert_eq!(column(&all, "text"), answers, "{mode}");
        assert_eq!(server.requests().pop().unwrap().heard("a"), 1, "{mode}");
    }
}

#[tokio::test]
async fn a_steer_joins_the_task_under_way_and_an_interrupt_aborts_its_call() {
    let bridge = Bridge::new().await;
    let Stage { served, server, .. } = &stage(&format!("{}queue = \"Steer\"", bridge.config)).await;
    write(served, "owner", "spawn hang").await;
    server.asked("hang", 1).await;
    write(served, "owner", "hang as well").await;
    server.asked("spawn hang", 2).await;
    deliver(served, "3", json!({"sender": "owner", "text": "turn left", "queue": "interrupt"})).await.ok();
    server.asked("spawn hang", 3).await;
    assert_contains(server.requests_of("spawn hang")[2].last(), &["turn left"]);
}

#[tokio::test]
async fn directives_are_obeyed_and_never_shown() {
    let bridge = Bridge::new().await;
    let Stage { served, server, .. } = &stage(&format!("{}queue = \"followup\"", bridge.config)).await;
    let cases = [
        ("NO_REPLY", None),
        ("**no_reply**.", None),
        ("[[reply_to_current]] NO_REPLY", None),
        ("[[ Reply_To_Current ]] Yes.", Some("Yes.")),
        ("Done. [[reply_to: 42]] NO_REPLY", Some("Done.")),
        (
            "[[audio_as_voice]]Hear:\nMEDIA: https://files.example/a.ogg\nMEDIA:/etc/passwd",
            Some("Hear:\n/etc/passwd"),
        ),
        (
            "[[a link]] and `[[reply_to:1]]` and no reply",
            Some("[[a link]] and `[[reply_to:1]]` and no reply"),
        ),
    ];
    for (answer, _) in cases {
        write(served, "owner", &format!("say {answer}")).await;
    }
    let all = bridge.until(|all| all.len() >= 4).await;
    assert_eq!(column(&all, "text"), json!(cases.iter().filter_map(|case| case.1).collect::<Vec<_>>()));
    assert_eq!(column(&all, "reply_to"), json!(["say [[ Reply_To_Current ]] Yes.", "42", null, null]));
    assert_eq!(
        (&all[2]["media"], &all[2]["audio_as_voice"]),
        (&json!(["https://files.example/a.ogg"]), &json!(true))
    );
    assert_contains(&server.requests()[0].messages()[0], &["NO_REPLY"]);
}

#[tokio::test]
async fn what_waits_and_what_is_undelivered_survive_sigkill_in_order_and_with_their_ids() {
    let bridge = Bridge::new().await;
    bridge.status.store(500, Ordering::SeqCst);
    let Stage { served, server, gate, project } =
        stage(&format!("{}queue = \"followup\"", bridge.config)).await;
    for text in ["first", "slow", "third"] {
        write(&served, "owner", text).await;
    }
    server.asked_in_all(2).await;
    bridge.texts(2).await;
    served.said("`reply_url` answered 500").await;
    assert_eq!(served.get("/api/status").await.ok()["outbox"], 1);
    served.stop(Signal::KILL).await;

    bridge.status.store(204, Ordering::SeqCst);
    gate.open();
    let served = Served::start(&project).await;
    write(&served, "owner", "first").await;
    let mut all = bridge.until(|all| all.iter().any(|sent| sent["text"] == "heard third")).await;
    all.dedup();
    assert_eq!(column(&all, "text"), json!(["heard first", "heard slow", "heard third"]));
    assert_eq!(server.requests().pop().unwrap().heard("first"), 1);
}

#[tokio::test]
async fn only_the_owner_has_commands_and_they_pass_a_full_queue() {
    let bridge = Bridge::new().await;
    let Stage { served, server, .. } = &stage(&bridge.config).await;
    let reply = async |sender: &str, text: &str| {
        let count = bridge.received.borrow().len();
        deliver(served, &count.to_string(), json!({"sender": sender, "text": text})).await.ok();
        bridge.texts(count + 1).await[count].as_str().unwrap().to_owned()
    };
    assert_eq!(reply("guest", "/new").await, "heard /new");
    assert_eq!(reply("guest", "fail").await, "Sorry, that failed.");
    assert_contains(reply("owner", "fail").await, &["no such luck"]);
    write(served, "owner", "hang").await;
    server.asked_in_all(4).await;
    for number in 0..20 {
        write(served, "owner", &format!("more {number}")).await;
    }
    deliver(served, "x", json!({"sender": "owner", "text": "more"})).await.refused(429, &["20 messages"]);
    assert_contains(reply("owner", "/status").await, &["running"]);
    assert_eq!(reply("owner", "/stop").await, "Stopped. 20 waiting message(s) were dropped.");
    assert_eq!(reply("owner", "on").await, "heard on");
    assert_eq!(server.requests().pop().unwrap().heard("hang"), 1);
    assert_contains(reply("owner", "/compact").await, &["compacted"]);
    assert_contains(reply("owner", "/model local/small").await, &["now local/small"]);
    assert_eq!(reply("owner", "again").await, "heard again");
    assert_eq!(server.requests().pop().unwrap().body["model"], "small");
    assert_contains(reply("owner", "/new").await, &["new conversation"]);
    assert_contains(reply("owner", "/model local/tiny").await, &["local/tiny"]);
    assert_eq!(reply("owner", "afresh").await, "heard afresh");
    let seen = server.requests().pop().unwrap();
    assert_eq!((seen.replies(), &seen.body["model"]), (0, &json!("tiny")));
}

#[tokio::test]
async fn the_channel_and_the_sender_decide_the_tools_and_whom_a_message_may_go_to() {
    let bridge = Bridge::new().await;
    let rules = "[tools.channels.desk]\ndeny = [\"write\"]\n[tools.guests]\ndeny = [\"exec\"]";
    let Stage { served, server, .. } = &stage(&format!("{}{rules}", bridge.config)).await;
    let to_other = r#"call message {"action": "send", "to": "other", "message": "psst"}"#;
    write(served, "guest", to_other).await;
    assert_contains(&bridge.texts(1).await[0], &["only to that guest"]);
    write(served, "owner", to_other).await;
    let all = bridge.until(|all| all.len() >= 3).await;
    assert_eq!(all.iter().find(|sent| sent["text"] == "psst").unwrap()["to"], "other");
    write(served, "guest", r#"call message {"message": "working"}"#).await;
    assert_eq!(bridge.texts(5).await[3], "working");

    served.settled(&served.task("by the API").await).await;
    let requests = server.requests();
    let has = |place: usize| ["write", "exec", "gateway"].map(|tool| requests[place].tools().contains(&tool));
    assert_eq!([has(0), has(2), has(6)], [[false, false, false], [false, true, true], [true, true, true]]);
}
