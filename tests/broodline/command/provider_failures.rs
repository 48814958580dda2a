//! Provider failures, which must cost neither context nor an answer.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use crate::support::assert_contains;
use crate::support::model_server::recorder::{Recorder, respond};
use crate::support::model_server::{Answer, ModelServer, Piece, Seen, delta, finish};
use crate::support::project::{KEY, Project};

type Summarise = fn(usize) -> Answer;

fn limited(seconds: u32) -> Answer {
    Answer::Status(429, vec![("retry-after", seconds.to_string())], "Too many requests".into())
}

/// A session of five long turns, whose requests for a summary are answered by their number.
async fn talked(summarise: Summarise) -> (ModelServer, Project) {
    let asked = AtomicUsize::new(0);
    let server = ModelServer::start(move |seen| match seen.task().starts_with("Summarise") {
        true => summarise(asked.fetch_add(1, Ordering::SeqCst)),
        false => Answer::text(&format!("{} {}", seen.heard("GIST"), "x".repeat(9_000))),
    })
    .await;
    let project = Project::new(&server, "");
    for _ in 0..5 {
        project.run(&["run", "--session", "s", "talk"]).await.succeeded();
    }
    (server, project)
}

#[tokio::test]
async fn a_summary_outlasts_an_overload_a_broken_stream_and_a_cut_off_reply() {
    let (_server, project) = talked(|asked| match asked {
        0 => Answer::error(503, "overloaded"),
        1 => Answer::Stream(vec![delta(json!({"content": "The"})), Piece::Reset]),
        2 => Answer::Stream(
            [delta(json!({"content": "The user"}))].into_iter().chain(finish("length")).collect(),
        ),
        _ => Answer::text("GIST"),
    })
    .await;
    assert_contains(project.run(&["compact", "s"]).await.succeeded(), &["summarised"]);
    assert!(project.run(&["run", "--session", "s", "talk"]).await.succeeded().starts_with("1 "));
}

#[tokio::test]
async fn a_compaction_that_was_asked_for_and_gets_no_summary_drops_nothing_and_says_why() {
    let refusals: [(Summarise, _); 2] =
        [(|_| Answer::error(400, "not today"), "not today"), (|_| limited(3_600), "rate-limited")];
    for (refuse, cause) in refusals {
        let (_server, project) = talked(refuse).await;
        project.run(&["compact", "s"]).await.failed(1, &["not compacted", cause]);
    }
}

#[tokio::test]
async fn after_a_long_rate_limit_resume_takes_a_key_that_has_been_added() {
    let server =
        ModelServer::start(|seen| if seen.key == KEY { limited(3_600) } else { Answer::text("done") }).await;
    let project = Project::new(&server, "");
    let run = project.start(&["run", "task"]);
    server.asked("task", 1).await;
    let waiting = async { while project.rows().await[0]["waiting"]["reason"] != "cooldown" {} };
    crate::support::eventually("the cooldown", waiting).await;
    run.kill_9().await;
    project.write("broodline.toml", project.read("broodline.toml").replace("}\"]", "}\", \"another\"]"));
    assert_eq!(project.run(&["resume"]).await.succeeded(), "done");
    assert_eq!(server.requests().len(), 2);
}

#[tokio::test]
async fn a_model_that_a_key_may_not_use_leaves_the_key_to_the_fallback_and_a_small_one_waits_its_turn() {
    let asked = AtomicUsize::new(0);
    let server = ModelServer::start(move |seen| match (seen.body["model"].as_str().unwrap(), seen.task()) {
        ("big", "denied") => Answer::error(403, "You don't have access to the model with this ID."),
        ("big", _) if asked.fetch_add(1, Ordering::SeqCst) == 0 => limited(1),
        (model, _) => Answer::text(model),
    })
    .await;
    let project = Project::new(&server, "[models.\"local/small\"]\ncontext_window = 8000");
    project.write(
        "broodline.toml",
        format!("fallbacks = [\"local/small\"]\n{}", project.read("broodline.toml")),
    );
    assert_eq!(project.run(&["run", "denied"]).await.succeeded(), "small");
    assert_eq!(project.run(&["run", &"long ".repeat(9_000)]).await.succeeded(), "big");
}

#[tokio::test]
async fn a_cap_that_is_refused_is_lowered() {
    let server = ModelServer::start(|seen| match (seen.task(), seen.body["max_tokens"].as_u64().unwrap()) {
        (_, cap @ ..=3_000) => Answer::text(&cap.to_string()),
        ("credit", _) => Answer::error(402, "This needs more credits. You can only afford 2500."),
        (_, cap) => {
            Answer::error(400, &format!("The maximum context length is passed by {cap} of completion."))
        }
    })
    .await;
    let project = Project::new(&server, "max_output_tokens = 8000");
    assert_eq!(project.run(&["run", "credit"]).await.succeeded(), "2500");
    assert_eq!(project.run(&["run", "window"]).await.succeeded(), "2000");
}

#[tokio::test]
async fn a_think_tag_that_is_only_spoken_of_swallows_nothing() {
    let server = ModelServer::start(|seen: &Seen| Answer::text(seen.task())).await;
    let said = "It strips the <think> tag. The bug is in line 42.";
    assert_eq!(Project::new(&server, "").run(&["run", said]).await.succeeded(), said);
}

#[tokio::test]
async fn a_file_does_not_lose_a_key_that_the_model_was_not_shown() {
    let server = ModelServer::start(|seen| match seen.replies() {
        0 => Answer::calls(&[("read", json!({"path": "settings.ini"}))]),
        1 => Answer::calls(&[(
            "write",
            json!({"path": "settings.ini", "content": seen.last().replace("=0", "=1")}),
        )]),
        2 => Answer::calls(&[(
            "edit",
            json!({"path": "settings.ini", "edits": [{"oldText": "G=0", "newText": "G=2"}]}),
        )]),
        _ => Answer::text(&seen.heard("holds a key").to_string()),
    })
    .await;
    let project = Project::new(&server, "");
    project.write("settings.ini", format!("KEY={KEY}\nDEBUG=0\n"));
    assert_eq!(project.run(&["run", "task"]).await.succeeded(), "1");
    assert_eq!(project.read("settings.ini"), format!("KEY={KEY}\nDEBUG=2\n"));
}

#[tokio::test]
async fn text_that_cannot_be_read_fails_the_call_and_is_not_left_out() {
    let asked = AtomicUsize::new(0);
    let server = ModelServer::start(move |_| {
        let torn =
            br#"data: {"choices":[{"delta":{"content":"NOT \ud83d"},"finish_reason":null,"index":0}]}"#;
        let torn = [Piece::Bytes([&torn[..], b"\n\n"].concat())]
            .into_iter()
            .filter(|_| asked.fetch_add(1, Ordering::SeqCst) == 0);
        Answer::Stream(
            [delta(json!({"content": "Do "}))].into_iter().chain(torn).chain(finish("stop")).collect(),
        )
    })
    .await;
    Project::new(&server, "").run(&["run", "task"]).await.succeeded();
    assert_eq!(server.requests().len(), 2);
}

#[tokio::test]
async fn an_error_whose_body_is_a_web_page_or_empty_still_has_a_cause() {
    for (body, cause) in [("<html>Not here</html>", "answered with a web page"), ("", "gave no reason")] {
        let (server, project) =
            (Recorder::start(move |_| respond(404, "text/html", body)).await, Project::empty());
        let run = project.run(&["run", "--model", "m", "--base-url", &server.url, "task"]).await;
        run.failed(1, &[&format!("the server {cause} (HTTP 404; check the model's name and the base URL)")]);
    }
}
