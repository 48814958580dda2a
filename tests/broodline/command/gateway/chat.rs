//! The Chat Completions API.

use reqwest::{Method, RequestBuilder};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{ASKING, Fixture, fixture};
use crate::support::model_server::{Answer, ModelServer, Piece, call_pieces, delta};
use crate::support::project::Project;
use crate::support::served::{EventStream, Sent, Served, path_of, send};
use crate::support::{assert_contains, eventually};

fn chat(served: &Served, content: impl Into<Value>, more: Value) -> RequestBuilder {
    let mut body = json!({"model": "main", "messages": [{"role": "user", "content": content.into()}]});
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    served.request(Method::POST, "/v1/chat/completions").body(body.to_string())
}

fn content(chunks: &[Sent]) -> String {
    chunks.iter().filter_map(|sent| sent.data["choices"][0]["delta"]["content"].as_str()).collect()
}

#[tokio::test]
async fn an_agent_answers_with_the_usage_of_its_whole_tree() {
    let Fixture { served, server, .. } = &fixture("").await;
    let answer = send(chat(served, "spawn child", json!({"temperature": 0.2}))).await.ok();
    assert_contains(&answer["choices"][0]["message"]["content"], &["heard child"]);
    assert_eq!(answer["usage"], json!({"prompt_tokens": 33, "completion_tokens": 21, "total_tokens": 54}));

    let picture = json!({"type": "image_url", "image_url": {"url": "data:image/gif;base64,R0lGODlh"}});
    let messages = json!([
        {"role": "system", "content": "Be brief."},
        {"role": "assistant", "content": null},
        {"role": "user", "content": [{"type": "text", "text": "What is this?"}, picture]},
    ]);
    send(chat(served, "", json!({"messages": messages}))).await.ok();
    assert_contains(
        &server.requests().pop().unwrap().messages()[1],
        &["Be brief.", "What is this?", "base64,R0lGODlh"],
    );
}

#[tokio::test]
async fn what_cannot_be_answered_is_refused_as_openais_clients_expect() {
    let Fixture { served, .. } = &fixture("").await;
    send(chat(served, "t", json!({"model": "gpt"}))).await.refused(404, &["the agents are: main"]);
    send(chat(served, "t", json!({"messages": []}))).await.refused(400, &["the user's"]);
    send(chat(served, "t", json!({"n": 2}))).await.refused(400, &["`n`"]);
    let remote = json!([{"type": "image_url", "image_url": {"url": format!("{}/cat.png", served.url)}}]);
    send(chat(served, remote, json!({}))).await.refused(400, &["`data:` URL"]);
    let failed = send(chat(served, "fail", json!({}))).await;
    failed.refused(502, &["no such luck"]);
    assert_eq!(failed.headers["x-should-retry"], "false");
    let last =
        EventStream::of(chat(served, "fail", json!({"stream": true}))).await.rest().await.pop().unwrap();
    assert_contains(&last.data["error"]["message"], &["no such luck"]);
}

#[tokio::test]
async fn a_stream_tells_each_reply_once_whatever_becomes_of_the_calls() {
    let calls = std::sync::atomic::AtomicUsize::new(0);
    let text = |text: &str| delta(json!({"content": text}));
    let server =
        ModelServer::start(move |_| match calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed) {
            0 => Answer::Stream(
                [vec![text("I will look.")], call_pieces(&[("find", json!({"pattern": "*"}))])].concat(),
            ),
            1 => Answer::Stream(vec![text("It is "), Piece::Reset]),
            _ => Answer::text("It is all there, 你好."),
        })
        .await;
    let project = Project::new(&server, "");
    let served = Served::start(&project).await;
    let options = json!({"stream": true, "stream_options": {"include_usage": true}});
    let mut chunks = EventStream::of(chat(&served, "look", options)).await.rest().await;
    assert_eq!(content(&chunks), "I will look.\n\nIt is all there, 你好.");
    assert_eq!(chunks.pop().unwrap().data, "[DONE]");
    assert_eq!(chunks.pop().unwrap().data["usage"]["total_tokens"], 36);
    assert_eq!(chunks.pop().unwrap().data["choices"][0]["finish_reason"], "stop");
}

#[tokio::test]
async fn hanging_up_stops_a_run_unless_its_answer_can_be_asked_for_again() {
    let Fixture { served, server, gate, project } = &fixture("").await;
    let keyed = || chat(served, "slow", json!({"stream": true})).header("idempotency-key", "k");
    drop(EventStream::of(keyed()).await);
    server.asked("slow", 1).await;
    let mut stream = EventStream::of(chat(served, "hang", json!({"stream": true}))).await;
    stream.until(|sent| sent.data["choices"][0]["delta"]["content"] == "half a ").await;
    drop(stream);
    tokio::select! {
        _ = chat(served, "hang too", json!({})).send() => panic!("it answered"),
        () = server.asked("hang too", 1) => {}
    }
    for row in &project.rows().await[1..] {
        assert_eq!(served.settled(&path_of(row)).await["end_reason"], "killed");
    }
    gate.open();
    assert_eq!(content(&eventually("the answer", EventStream::of(keyed()).await.rest()).await), "heard slow");
    assert_eq!(server.requests_of("slow").len(), 1);
}

#[tokio::test]
async fn a_session_header_keeps_the_conversation_here_and_a_schema_holds_the_answer() {
    let Fixture { served, server, .. } = &fixture("").await;
    let in_session = |more| chat(served, "one", more).header("x-broodline-session", "chat");
    send(in_session(json!({}))).await.ok();
    let messages = json!([{"role": "user", "content": "one"}, {"role": "user", "content": "two"}]);
    let chunks =
        EventStream::of(in_session(json!({"messages": messages, "stream": true}))).await.rest().await;
    assert_eq!((content(&chunks), server.requests()[1].heard("one")), ("heard two".into(), 1));
    send(chat(served, "prose", json!({"response_format": {"type": "json_object"}})))
        .await
        .refused(502, &["check_failed"]);
}

#[tokio::test]
async fn a_request_in_a_session_gets_its_own_answer_or_none() {
    let Fixture { served, server, gate, project } = &fixture("").await;
    let ask = |text: &str, key: &str| {
        send(chat(served, text, json!({})).header("x-broodline-session", "s").header("idempotency-key", key))
    };
    let answer = async |text: &str, key: &str| {
        let completion = ask(text, key).await.ok();
        (completion["choices"][0]["message"]["content"].clone(), completion["usage"]["total_tokens"].clone())
    };
    let own = |text: &str| (json!(format!("heard {text}")), json!(18));
    assert_eq!(answer("one", "1").await, own("one"));
    assert_eq!(answer("two", "2").await, own("two"));
    let rivals = futures_util::future::join_all((0..5).map(|_| async {
        let rival = chat(served, "slow", json!({"stream": true})).header("x-broodline-session", "s");
        rival.send().await.unwrap().status().as_u16()
    }));
    let mut statuses = eventually("the rivals", rivals).await;
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 409, 409, 409, 409]);
    ask("three", "3").await.refused(409, &["busy"]);
    assert_eq!(answer("two", "2").await, own("two"));
    gate.open();
    let session = path_of(&project.rows().await[0]);
    served.settled(&session).await;

    served.post(&format!("{session}/command"), json!({"message": "/new"})).await.ok();
    assert_eq!(answer("three", "3").await, own("three"));
    assert_eq!(answer("one", "1").await, own("one"));
    assert_eq!(server.requests().len(), 4);
}

#[tokio::test]
async fn a_clients_own_retry_starts_the_task_only_if_the_attempt_before_was_turned_away() {
    let Fixture { served, server, gate, .. } = &fixture("[gateway]\nmax_unfinished = 1").await;
    let attempt = |count: u32| chat(served, "job", json!({})).header("x-stainless-retry-count", count);
    let filler = served.task("slow").await;
    send(attempt(0)).await.refused(429, &["max_unfinished"]);
    gate.open();
    served.settled(&filler).await;
    send(attempt(1)).await.ok();
    for count in [1, 2] {
        let again = send(attempt(count)).await;
        again.refused(409, &["Idempotency-Key"]);
        assert_eq!(again.headers["x-should-retry"], "false");
    }
    assert_eq!(server.requests_of("job").len(), 1);
    send(attempt(1).header("idempotency-key", "k")).await.ok();
}

#[tokio::test]
async fn a_stream_says_that_it_waits_for_approval() {
    let Fixture { served, .. } = &fixture(ASKING).await;
    let mut stream = EventStream::of(chat(served, "spawn exec echo ran", json!({"stream": true}))).await;
    let notice = stream.until(|sent| !content(std::slice::from_ref(sent)).is_empty()).await;
    assert_contains(content(&[notice]), &["Waiting for approval", "broodline approve"]);
    let child = path_of(&served.get("/api/approvals").await.ok()[0]);
    served.post(&format!("{child}/approve"), json!({"number": 1, "consent": "once"})).await.ok();
    assert_contains(content(&stream.rest().await), &["heard ran"]);
}

#[tokio::test]
async fn a_request_that_a_drain_cuts_short_is_told_where_its_run_is() {
    let Fixture { served, server, project, .. } = &fixture("[gateway]\ndrain_timeout = \"10ms\"").await;
    let (cut, ()) = tokio::join!(send(chat(served, "hang", json!({}))), async {
        server.asked_in_all(1).await;
        served.running.raise(Signal::TERM);
    });
    cut.refused(503, &[&path_of(&project.rows().await[0])]);
    assert_eq!(cut.headers["x-should-retry"], "false");
}
