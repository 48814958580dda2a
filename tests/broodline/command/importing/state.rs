//! A sample OpenClaw state directory, in either layout, at `claw` in a project.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::{Value, json};

use crate::support::project::{Finished, Project};

pub(super) const KEY: &str = "sk-claw-first-0123456789";
pub(super) const SPARE_KEY: &str = "sk-claw-spare-0123456789";
pub(super) const BOT_TOKEN: &str = "123456:bot-token-abcdef";
pub(super) const DONE: &str = "agent:main:subagent:11111111-1111-4111-8111-111111111111";
pub(super) const UNFINISHED: &str = "agent:main:subagent:22222222-2222-4222-8222-222222222222";
pub(super) const SESSIONS: &str = "claw/agents/main/sessions";
/// No server listens at this address.
pub(super) const NOWHERE: &str = "http://127.0.0.1:9/v1";
const THEN: u64 = 1_780_000_000_000;

pub(super) async fn import(project: &Project) -> Finished {
    project.run(&["import", "openclaw", "claw"]).await
}

pub(super) fn config(url: &str) -> Value {
    json!({
        "models": {"providers": {"home": {
            "baseUrl": url,
            "api": "openai-completions",
            "models": [
                {"id": "big", "contextWindow": 100000, "maxTokens": 2000, "cost": {"input": 1, "output": 2.5}},
                {"id": "small"},
            ],
        }}},
        "auth": {"order": {"home": ["home:work", "home:spare"]}},
        "agents": {
            "defaults": {
                "model": {"primary": "home/big", "fallbacks": ["Quick"]},
                "models": {"home/small": {"alias": "Quick"}},
                "workspace": "/home/someone/.openclaw/workspace",
                "maxConcurrent": 2,
                "subagents": {"maxSpawnDepth": 2, "runTimeoutSeconds": 600},
            },
            "list": [
                {"id": "main", "subagents": {"allowAgents": ["scout"]}},
                {"id": "Scout", "name": "Looks around", "model": "home/small", "tools": {"deny": ["exec"]}},
            ],
        },
        "tools": {"deny": ["group:web"]},
        "skills": {"entries": {"noisy": {"enabled": false}}},
        "channels": {"telegram": {"botToken": BOT_TOKEN}},
        "messages": {"ackReaction": "+"},
    })
}

fn profiles() -> Value {
    json!({"profiles": {
        "home:spare": {"type": "token", "provider": "home", "token": SPARE_KEY},
        "home:work": {"type": "api_key", "provider": "home", "key": KEY},
        "home:login": {"type": "oauth", "provider": "home", "access": "access-0123456789", "refresh": "refresh-0123456789"},
    }})
}

fn jobs() -> [Value; 3] {
    let daily = json!({"kind": "cron", "expr": "0 7 * * *", "tz": "Europe/Berlin"});
    [
        json!({"id": "a", "name": "Tides", "agentId": "scout", "enabled": true, "schedule": daily,
            "payload": {"kind": "agentTurn", "message": format!("Look up the tides with {KEY}.")}}),
        json!({"id": "b", "name": "Water", "enabled": true, "sessionTarget": "main",
            "schedule": {"kind": "every", "everyMs": 3_600_000}, "payload": {"kind": "systemEvent", "text": "Drink."}}),
        json!({"id": "c", "name": "Careful", "schedule": daily, "payload": {"message": "Read.", "toolsAllow": ["read"]}}),
    ]
}

pub(super) fn user(text: &str) -> Value {
    json!({"role": "user", "content": [{"type": "text", "text": text}]})
}

pub(super) fn says(text: &str) -> Value {
    json!({"role": "assistant", "content": [{"type": "text", "text": text}], "usage": {"input": 100, "output": 10}})
}

pub(super) fn calls(ids: &[&str]) -> Value {
    let call = |id| json!({"type": "toolCall", "id": id, "name": "read", "arguments": {"path": id}});
    let thought = json!({"type": "thinking", "thinking": "Hm.", "thinkingSignature": "stale"});
    json!({"role": "assistant", "content": ([thought].into_iter().chain(ids.iter().map(call)).collect::<Value>())})
}

pub(super) fn result(id: &str, text: &str) -> Value {
    json!({"role": "toolResult", "toolCallId": id, "content": [{"type": "text", "text": text}]})
}

/// Chains messages into entries with the ids `e0`, `e1` and so on. A value that has a `type` is already an entry.
pub(super) fn entries(messages: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let entry = |(message, index): (Value, u64)| {
        let mut entry =
            if message["type"].is_null() { json!({"type": "message", "message": message}) } else { message };
        let parent = index.checked_sub(1).map(|index| format!("e{index}"));
        entry.as_object_mut().unwrap().entry("parentId").or_insert(json!(parent));
        (entry["id"], entry["timestamp"]) = (json!(format!("e{index}")), json!(THEN + index));
        entry
    };
    [json!({"type": "session", "version": 3})]
        .into_iter()
        .chain(messages.into_iter().zip(0..).map(entry))
        .collect()
}

pub(super) fn lines(entries: &[Value]) -> String {
    entries.iter().map(|entry| format!("{entry}\n")).collect()
}

/// The key, the entry in the index, and the transcript.
fn sessions() -> [(&'static str, Value, Vec<Value>); 3] {
    let child = |id, at| json!({"sessionId": id, "updatedAt": THEN + at, "spawnedBy": "agent:main:main"});
    let secrets = format!("{KEY} {BOT_TOKEN} refresh-0123456789");
    let main = [user("Plan the trip."), calls(&["a"]), result("a", &secrets), says("We sail on Friday.")];
    [
        ("agent:main:main", json!({"sessionId": "s0", "updatedAt": THEN, "status": "done"}), entries(main)),
        (DONE, child("s1", 1), entries([user("Find a boat."), says("The Heron.")])),
        (UNFINISHED, child("s2", 2), entries([user("Find a crew."), calls(&["b"])])),
    ]
}

fn run(key: &str, label: &str, at: u64) -> Value {
    json!({"childSessionKey": key, "requesterSessionKey": "agent:main:main", "label": label,
        "task": format!("Find a {label}."), "createdAt": THEN + at})
}

fn with_folders(config: &Value) -> Project {
    let project = Project::empty();
    project.write("claw/openclaw.json", format!("{config:#}"));
    project.write("claw/workspace/SOUL.md", "Speak like a sailor.");
    project.write("claw/workspace-scout/SOUL.md", "Keep a lookout.");
    project.write("claw/skills/knots/SKILL.md", "---\nname: knots\ndescription: Ties knots\n---\nLoop it.");
    project
}

/// Writes the JSON layout of OpenClaw 2026.4.
pub(super) fn in_files(config: &Value) -> Project {
    let (project, mut index, mut done) = (with_folders(config), json!({}), run(DONE, "boat", 1));
    for (key, entry, transcript) in sessions() {
        project
            .write(&format!("{SESSIONS}/{}.jsonl", entry["sessionId"].as_str().unwrap()), lines(&transcript));
        index[key] = entry;
    }
    done["outcome"] = json!({"status": "ok"});
    for (name, value) in [
        ("agents/main/sessions/sessions.json", index),
        ("agents/main/agent/auth-profiles.json", profiles()),
        ("cron/jobs.json", json!({"version": 1, "jobs": jobs()})),
        (
            "subagents/runs.json",
            json!({"version": 2, "runs": {"r1": done, "r2": run(UNFINISHED, "crew", 2)}}),
        ),
    ] {
        project.write(&format!("claw/{name}"), format!("{value:#}"));
    }
    project
}

/// Writes the SQLite layout of OpenClaw 2026.9. Every row is in a WAL for as long as the connections live.
pub(super) fn in_databases(config: &Value) -> (Project, [Connection; 2]) {
    let project = with_folders(config);
    let open = |name: &str, tables: &str| {
        project.write(name, "");
        let connection = Connection::open(project.path(name)).unwrap();
        connection
            .execute_batch(&format!("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; {tables}"))
            .unwrap();
        connection
    };
    let state = open(
        "claw/state/openclaw.sqlite",
        "CREATE TABLE config_machine_state (state_key, value_json); CREATE TABLE cron_jobs (job_json);
         CREATE TABLE subagent_runs (payload_json);",
    );
    let add = |table: &str, value: Value| {
        state.execute(&format!("INSERT INTO {table}?)"), [value.to_string()]).unwrap()
    };
    add("config_machine_state VALUES ('authProfiles.store', ", profiles());
    for job in jobs() {
        add("cron_jobs VALUES (", job);
    }
    let (mut done, mut unfinished) = (run(DONE, "boat", 1), run(UNFINISHED, "crew", 2));
    (done["execution"], unfinished["execution"]) =
        (json!({"outcome": {"status": "ok"}}), json!({"status": "running"}));
    add("subagent_runs VALUES (", done);
    add("subagent_runs VALUES (", unfinished);

    let agent = open(
        "claw/agents/main/agent/openclaw-agent.sqlite",
        "CREATE TABLE session_nodes (session_key, current_session_id, entry_json);
         CREATE TABLE transcript_events (session_id, seq, event_json, event_zstd);",
    );
    for (key, entry, transcript) in sessions() {
        let id = entry["sessionId"].as_str().unwrap();
        agent.execute("INSERT INTO session_nodes VALUES (?, ?, ?)", (key, id, entry.to_string())).unwrap();
        for (seq, event) in transcript.iter().map(Value::to_string).enumerate().rev() {
            let packed = (seq % 2 == 1).then(|| compress_to_vec(event.as_bytes(), CompressionLevel::Fastest));
            let row = (id, seq, packed.is_none().then_some(event), packed);
            agent.execute("INSERT INTO transcript_events VALUES (?, ?, ?, ?)", row).unwrap();
        }
    }
    (project, [state, agent])
}

/// Reads every file below a directory.
pub(super) fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let below = |path: PathBuf| {
        if path.is_dir() { files(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() }
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| below(entry.unwrap().path())).collect()
}
