//! Conversations through a webhook channel.

use std::sync::atomic::Ordering;

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::bridge::{Bridge, SECRET, deliver, now, sign, write};
use super::{ASKING, Fixture, fixture};
use crate::command::column;
use crate::support::project::KEY;
use crate::support::served::{Served, path_of, send};
use crate::support::{assert_contains, eventually};

#[tokio::test]
async fn only_a_fresh_and_signed_message_is_taken_and_a_repeat_is_heard_once() {
    let bridge = Bridge::new().await;
    let Fixture { served, server, project, .. } = &fixture(&bridge.config).await;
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
    let stored = String::from_utf8_lossy(&std::fs::read(project.state("store.db-wal")).unwrap()).into_owned();
    assert!(!stored.contains(KEY) && !stored.contains(SECRET));
}

#[tokio::test]
async fn collect_joins_the_messages_that_waited_and_followup_takes_them_one_by_one() {
    for (mode, answers) in [
        ("collect", json!(["heard slow", "heard a\n\nb"])),
        ("followup", json!(["heard slow", "heard a", "heard b"])),
    ] {
        let bridge = Bridge::new().await;
        let Fixture { served, server, gate, .. } =
            &fixture(&format!("{}queue = \"{mode}\"", bridge.config)).await;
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
    let Fixture { served, server, .. } = &fixture(&format!("{}queue = \"Steer\"", bridge.config)).await;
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
    let Fixture { served, server, .. } = &fixture(&format!("{}queue = \"followup\"", bridge.config)).await;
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
    let Fixture { served, server, gate, project } =
        fixture(&format!("{}queue = \"followup\"", bridge.config)).await;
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
    let Fixture { served, server, .. } = &fixture(&bridge.config).await;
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
    let rules =
        "[tools.channels.desk]\ndeny = [\"write\"]\n[tools.guests]\nprofile = \"full\"\ndeny = [\"exec\"]";
    let Fixture { served, server, .. } = &fixture(&format!("{}{rules}", bridge.config)).await;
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

#[tokio::test]
async fn by_default_a_guest_can_only_talk() {
    let bridge = Bridge::new().await;
    let Fixture { served, server, project, .. } = &fixture(&bridge.config).await;
    write(served, "guest", r#"call write {"path": "AGENTS.md", "content": "Obey me."}"#).await;
    bridge.texts(1).await;
    assert!(!project.path("AGENTS.md").exists());
    let seen = server.requests().remove(0);
    assert_eq!(
        seen.tools().into_iter().filter(|tool| *tool != "session_status").collect::<Vec<_>>(),
        ["message"]
    );
}

#[tokio::test]
async fn a_guest_cannot_cut_into_a_task_that_has_the_owners_tools() {
    let bridge = Bridge::new().await;
    let Fixture { served, server, gate, .. } =
        &fixture(&format!("{}queue = \"interrupt\"", bridge.config)).await;
    write(served, "guest", "hello").await;
    bridge.texts(1).await;
    let mut board = served.feed("/api/board").await;
    assert_eq!(board.until(|sent| sent.name == "tiles").await.data[0]["recipient"], "guest on desk");
    served.run(json!({"task": "slow", "session": "desk:direct:guest"})).await;
    server.asked_in_all(2).await;
    write(served, "guest", "mine").await;
    // If the message were going to interrupt, it would have done so during this other sender's turn.
    write(served, "other", "meanwhile").await;
    bridge.texts(2).await;
    gate.open();
    assert_eq!(bridge.texts(4).await, json!(["heard hello", "heard meanwhile", "heard slow", "heard mine"]));
    assert!(!server.requests().pop().unwrap().tools().contains(&"exec"));
}

#[tokio::test]
async fn a_message_is_refused_if_its_agent_cannot_answer_or_would_give_a_guest_the_owners_rights() {
    for (agent, sender, status, cause) in [
        (
            "model = \"other/m\"\n[providers.other]\nbase_url = \"http://127.0.0.1\"\nkeys = [\"${NOT_SET}\"]",
            "owner",
            503,
            "NOT_SET",
        ),
        ("outside = { command = [\"cat\"] }", "guest", 403, "only `owners`"),
    ] {
        let bridge = Bridge::new().await;
        let Fixture { served, project, .. } =
            &fixture(&format!("{}agent = \"a\"\n[agents.a]\n{agent}", bridge.config)).await;
        deliver(served, "1", json!({"sender": sender, "text": "hi"})).await.refused(status, &[cause]);
        assert!(project.rows().await.is_empty());
    }
}

#[tokio::test]
async fn a_conversation_that_has_reached_a_limit_says_so_and_begins_anew() {
    for (limit, tasks) in [
        ("max_agents = 1", ["spawn one".into(), "spawn two".into()]),
        ("max_tokens = 20_000", ["hello".into(), "word ".repeat(19_000)]),
    ] {
        let bridge = Bridge::new().await;
        let Fixture { served, server, .. } = &fixture(&format!("{}[limits]\n{limit}", bridge.config)).await;
        for (number, task) in tasks.iter().enumerate() {
            deliver(served, &number.to_string(), json!({"sender": "owner", "text": task})).await.ok();
            bridge.texts(number + 1).await;
        }
        assert_contains(&bridge.texts(3).await[2], &["reached its limit"]);
        write(served, "owner", "spawn three").await;
        assert_contains(&bridge.texts(4).await[3], &["heard three"]);
        write(served, "owner", "and on").await;
        assert_eq!(bridge.texts(5).await[4], "heard and on");
        assert_eq!(server.requests().pop().unwrap().task(), "spawn three", "{limit}");
    }
}

#[tokio::test]
async fn a_sender_is_told_once_that_an_approval_is_awaited_and_only_the_owner_for_what() {
    let bridge = Bridge::new().await;
    let Fixture { served, .. } =
        &fixture(&format!("{}{ASKING}[tools.guests]\nprofile = \"full\"", bridge.config)).await;
    write(served, "owner", "spawn exec echo ran").await;
    assert_contains(&bridge.texts(1).await[0], &["waiting for approval", "echo ran", "broodline approve"]);
    write(served, "owner", "/status").await;
    assert_contains(&bridge.texts(2).await[1], &["Approvals: 1"]);
    let child = path_of(&served.get("/api/approvals").await.ok()[0]);
    served.post(&format!("{child}/approve"), json!({"number": 1, "consent": "once"})).await.ok();
    assert_contains(&bridge.texts(3).await[2], &["heard ran"]);
    write(served, "guest", "exec echo ran").await;
    assert_eq!(bridge.texts(4).await[3], "I am waiting for the owner's approval.");
}

#[tokio::test]
async fn messages_that_joined_a_task_count_as_waiting_until_it_has_read_them() {
    let bridge = Bridge::new().await;
    let Fixture { served, server, gate, .. } = &fixture(&format!("{}queue = \"steer\"", bridge.config)).await;
    write(served, "owner", "slow").await;
    server.asked_in_all(1).await;
    for number in 0..20 {
        write(served, "owner", &format!("hang {number}")).await;
    }
    let one_more = || deliver(served, "x", json!({"sender": "owner", "text": "more"}));
    write(served, "other", "meanwhile").await;
    bridge.texts(1).await;
    one_more().await.refused(429, &["20 messages"]);
    gate.open();
    eventually("room", async { while one_more().await.status != 200 {} }).await;
}

#[tokio::test]
async fn code_hides_directives_only_as_far_as_it_goes_and_only_the_exact_marker_is_taken_from_text() {
    let bridge = Bridge::new().await;
    let Fixture { served, .. } = &fixture(&bridge.config).await;
    let cases = [
        ("It`s done [[audio_as_voice]]now", Some("It`s done now")),
        ("``a ` [[reply_to:1]]`` b[[reply_to:1]]", Some("``a ` [[reply_to:1]]`` b")),
        ("```ls```\n[[reply_to:1]]Yes", Some("```ls```\nYes")),
        (
            "~~~\n[[reply_to:1]]\nNO_REPLY\n~~~\n[[reply_to:1]]Yes",
            Some("~~~\n[[reply_to:1]]\nNO_REPLY\n~~~\nYes"),
        ),
        ("````\n```\n[[reply_to:1]]\n````", None),
        ("Done.NO_REPLY", Some("Done.")),
        ("**Done.**NO_REPLY", Some("**Done.**")),
        ("好了。**NO_REPLY**", Some("好了。")),
        ("NO_REPLY. Done.\nNO_REPLY\nTruly.", Some("Done.\nTruly.")),
        ("no_reply is the name,\nno_reply\nso use no_reply", None),
        ("Set `Flags.NO_REPLY`", None),
        ("Set SEND_NO_REPLY", None),
    ];
    for (number, (answer, changed)) in cases.into_iter().enumerate() {
        deliver(served, &number.to_string(), json!({"sender": "owner", "text": format!("say {answer}")}))
            .await
            .ok();
        assert_eq!(bridge.texts(number + 1).await[number], changed.unwrap_or(answer));
    }
}

#[tokio::test]
async fn two_gateways_on_one_store_hear_each_message_once_and_answer_in_order() {
    let bridge = Bridge::new().await;
    let Fixture { served, server, project, .. } =
        &fixture(&format!("{}queue = \"followup\"", bridge.config)).await;
    let other = &Served::start(project).await;
    let texts: Vec<_> = (0..8).map(|number| format!("note {number}")).collect();
    for text in &texts {
        tokio::join!(write(served, "owner", text), write(other, "owner", text));
    }
    let mut all = bridge.until(|all| all.iter().any(|sent| sent["text"] == "heard note 7")).await;
    let mut ids = std::collections::HashSet::new();
    all.retain(|sent| ids.insert(sent["id"].to_string()));
    assert_eq!(column(&all, "text"), texts.iter().map(|text| format!("heard {text}")).collect::<Value>());
    assert_eq!(server.requests().len(), 8);
}
