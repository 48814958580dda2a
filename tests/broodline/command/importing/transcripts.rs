//! What the model is sent when an imported session goes on.

use serde_json::{Value, json};

use super::super::column;
use super::state::{SESSIONS, calls, entries, import, lines, result, says, user};
use crate::support::assert_contains;
use crate::support::model_server::strict::{Mock, MockReply, Wire};
use crate::support::model_server::{Answer, ModelServer};
use crate::support::project::{Finished, Project};

/// Returns the import's output, and the history that the model is then sent.
async fn continued(transcript: &str) -> (Finished, Vec<String>) {
    let server = ModelServer::start(|_| Answer::text("Aye.")).await;
    let project = Project::new(&server, "");
    project.write("claw/chat.jsonl", transcript);
    let done = import(&project).await;
    done.succeeded();
    project.run(&["run", "--session", "chat", "Next."]).await.succeeded();
    let told = |message: &Value| {
        format!("{}: {}", message["role"].as_str().unwrap(), message["content"].as_str().unwrap_or(""))
    };
    (done, server.requests()[0].messages()[1..].iter().map(told).collect())
}

#[tokio::test]
async fn every_api_accepts_a_history_that_was_in_disorder() {
    let png = json!({"type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png"});
    let odd = json!({"type": "toolCall", "id": "x", "name": "no such.tool", "arguments": "{\"cut"});
    let transcript = lines(&entries([
        says("Hello."),
        json!({"role": "user", "content": [png]}),
        calls(&["a", "b", "c"]),
        result("b", "did b"),
        user("In between."),
        result("a", "did a"),
        result("a", "did a twice"),
        json!({"role": "assistant", "content": [{"type": "text", "text": "Half a sen"}], "stopReason": "aborted"}),
        json!({"role": "assistant", "content": [odd]}),
        result("x", ""),
        says(""),
        says("One."),
        says("Two."),
        calls(&["a"]),
    ]));
    let checks = Wire::ALL.map(async |wire| {
        let (mock, project) = (Mock::start(wire, |_| MockReply::text("Aye.")).await, Project::empty());
        let model = format!("model = \"p/{}\"\nthinking = \"high\"\n", wire.model());
        project.write("broodline.toml", format!("{model}{}keys = [\"sk-mock-key\"]\n", mock.table("p")));
        project.write("claw/chat.jsonl", &transcript);
        let lost = [
            "1 in agent:main:chat: tool results that answer no call",
            "1 in agent:main:chat: replies that were cut short",
        ];
        assert_contains(import(&project).await.succeeded(), &lost);
        assert_eq!(project.run(&["run", "--session", "chat", "Next."]).await.succeeded(), "Aye.", "{wire:?}");
        let asked = mock.last();
        assert_eq!(asked.results[..2], ["did a", "did b"], "{wire:?}");
        assert_eq!((asked.results.len(), asked.images.len(), asked.signatures), (5, 1, 0), "{wire:?}");
        assert_contains(&asked.results[4], &["Outcome unknown"]);
    });
    futures_util::future::join_all(checks).await;
}

#[tokio::test]
async fn the_model_sees_the_last_branch_from_its_last_compaction() {
    let (done, history) = continued(&lines(&entries([
        user("Old."),
        says("Old answer."),
        user("Kept."),
        says("Regretted."),
        json!({"type": "message", "parentId": "e2", "message": says("Better.")}),
        json!({"type": "compaction", "summary": "We met.", "firstKeptEntryId": "e2"}),
        json!({"type": "custom_message", "content": "A note."}),
    ])))
    .await;
    assert_contains(done.stdout, &["1 in agent:main:chat: messages on branches that were abandoned"]);
    assert_contains(&history[0], &["user: ", "We met."]);
    assert_eq!(history[1..], ["user: Kept.", "assistant: Better.", "user: A note.", "user: Next."]);
}

#[tokio::test]
async fn a_torn_line_costs_that_line_with_a_warning() {
    let whole = lines(&entries([user("One."), says("Two."), user("Three."), says("Four."), user("Five.")]));
    let torn = whole[..whole.len() - 9].replace("Three.\"", "Thr");
    let (done, history) = continued(&torn).await;
    assert_contains(done.stderr, &["chat.jsonl, line 4: this is not valid JSON", "chat.jsonl, line 6: "]);
    assert_eq!(history, ["user: One.", "assistant: Two.", "assistant: Four.", "user: Next."]);
}

#[tokio::test]
async fn plain_lines_are_read_as_people_save_them() {
    let plain = [
        "\u{feff}{\"Role\": \"User\", \"Content\": \"Café \\ud83d\"}",
        "",
        "// The model looked it up.",
        r#"{"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "read", "arguments": "{}"}}]}"#,
        r#"  {"role": "tool", "tool_call_id": "1", "content": "Found."}  "#,
        r#"{role: 'ASSISTANT', content: [{type: 'tool_use', id: '2', name: 'read', input: {}},],}"#,
        r#"{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "2", "content": "Again."}]}"#,
    ];
    let (done, history) = continued(&plain.join("\r\n")).await;
    let expected =
        ["user: Café \u{fffd}", "assistant: ", "tool: Found.", "assistant: ", "tool: Again.", "user: Next."];
    assert_eq!((done.stderr.as_str(), history), ("", expected.map(String::from).into()));
}

#[tokio::test]
async fn no_session_is_lost_for_want_of_a_parent_an_entry_or_a_transcript() {
    let project = Project::empty();
    let below = |parent: &str| json!({"spawnedBy": format!("agent:main:{parent}")});
    let index = json!({"agent:main:subagent:a": below("subagent:b"), "agent:main:subagent:b": below("subagent:a"),
        "agent:main:subagent:c": below("gone")});
    project.write(&format!("{SESSIONS}/sessions.json"), index.to_string());
    project.write(&format!("{SESSIONS}/old.jsonl.reset.2026-01-01"), lines(&[user("Before.")]));
    project.write(&format!("{SESSIONS}/old.trajectory.jsonl"), lines(&[user("Not a transcript.")]));
    let run = json!({"childSessionKey": "agent:far:subagent:d", "requesterSessionKey": "agent:main:gone", "task": "Count.",
        "frozenResultText": "Three.", "outcome": {"status": "timeout"}});
    project.write("claw/subagents/runs.json", json!({"runs": {"r": run}}).to_string());
    import(&project).await.succeeded();

    let mut rows = project.rows().await;
    rows.sort_by_key(|row| row["key"].to_string());
    let keys = [
        "far:subagent:d",
        "main:gone",
        "main:main",
        "main:old",
        "main:subagent:a",
        "main:subagent:b",
        "main:subagent:c",
    ];
    assert_eq!(column(&rows, "key"), json!(keys.map(|key| format!("agent:{key}"))));
    assert_eq!(column(&rows, "depth"), json!([1, 0, 0, 0, 1, 2, 1]));
    assert_eq!((&rows[0]["result"], &rows[0]["error"]["kind"]), (&json!("Three."), &json!("timeout")));
}

#[tokio::test]
async fn a_plain_transcript_may_be_in_geminis_words_or_openais_older_ones() {
    let transcript = lines(&[
        json!({"role": "user", "message": "Hello."}),
        json!({"role": "assistant", "function_call": {"name": "read", "arguments": "{}"}}),
        json!({"role": "function", "content": "the file"}),
        json!({"role": "model", "parts": [{"text": "Read."}]}),
    ]);
    let (_, history) = continued(&transcript).await;
    assert_eq!(history, ["user: Hello.", "assistant: ", "tool: the file", "assistant: Read.", "user: Next."]);
}
