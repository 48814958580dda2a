//! Finding the sessions of a state directory, in its indexes, its transcripts and its registry of subagents.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use broodline::config::MAIN_AGENT;
use broodline::{EndReason, FailureKind};
use serde_json::Value;

use crate::import::error::Error;
use crate::import::names::agent_name;
use crate::import::report::Report;
use crate::import::source::database;
use crate::import::source::json::{self, Fields, MAX_LARGE_BYTES};
use crate::import::source::state_dir::{AgentDir, StateDir, file_name, is_transcript, list};

const INDEX_FILE: &str = "sessions.json";

#[derive(Default)]
pub(crate) struct Session {
    pub(crate) key: String,
    pub(crate) agent: String,
    pub(crate) parent: Option<String>,
    /// Its entry in an index, and its run in the registry. Either may be null.
    pub(crate) entry: Value,
    pub(crate) run: Value,
    pub(crate) transcript: Option<Transcript>,
}

pub(crate) enum Transcript {
    File(PathBuf),
    /// Rows with this id, in the database of the agent at this index.
    Rows(usize, String),
}

pub(crate) enum End {
    Settled(EndReason),
    Failed(FailureKind, String),
    Unfinished,
}

impl Session {
    /// A key that names no agent belongs to `owner`.
    pub(crate) fn new(key: &str, owner: &str) -> Self {
        let key = key.trim();
        let parts = key.split_once(':').filter(|(start, _)| start.eq_ignore_ascii_case("agent"));
        let (agent, name) = parts.and_then(|(_, rest)| rest.split_once(':')).unwrap_or((owner, key));
        let agent = agent_name(agent);
        Self { key: broodline::Spec::key_of(&agent, name), agent, ..Self::default() }
    }

    pub(crate) fn name(&self) -> &str {
        self.key.splitn(3, ':').last().unwrap_or_default()
    }

    /// In 2026.9 a run has these fields under `execution`.
    pub(crate) fn execution(&self) -> &Value {
        Some(self.run.at("execution")).filter(|nested| nested.is_object()).unwrap_or(&self.run)
    }

    pub(crate) fn end(&self) -> End {
        let run = self.execution();
        let outcome = run.at("outcome");
        let status = if self.run.is_null() { self.entry.word("status") } else { outcome.word("status") };
        let failed = |kind, default_message: &str| {
            End::Failed(kind, outcome.text("error").unwrap_or(default_message).into())
        };
        match status.as_str() {
            _ if self.run.word("endedReason") == "subagent-killed" => End::Settled(EndReason::Killed),
            "killed" | "cancelled" => End::Settled(EndReason::Killed),
            "timeout" => failed(FailureKind::Timeout, "it ran out of time in OpenClaw"),
            "error" | "failed" => failed(FailureKind::Provider, "it failed in OpenClaw"),
            "ok" => End::Settled(EndReason::Complete),
            _ if self.entry.is_set("abortedLastRun") => End::Unfinished,
            "done" => End::Settled(EndReason::Complete),
            "" if self.run.is_null() => End::Settled(EndReason::Complete),
            "" if run.time("endedAt").is_some() && self.run.word("endedReason") == "subagent-complete" => {
                End::Settled(EndReason::Complete)
            }
            _ => End::Unfinished,
        }
    }
}

/// Returns every session, by its key.
pub(crate) fn find(source: &StateDir, report: &mut Report) -> Result<BTreeMap<String, Session>, Error> {
    let mut sessions = BTreeMap::new();
    for (index, agent) in source.agents.iter().enumerate() {
        for session in of_agent(agent, index, report)? {
            if sessions.contains_key(&session.key) {
                report.skip(format!("a second {}", session.key), "another session has that key");
            }
            sessions.entry(session.key.clone()).or_insert(session);
        }
    }
    for (key, run) in source.runs()? {
        let session = Session::new(&key, MAIN_AGENT);
        sessions.entry(session.key.clone()).or_insert(session).run = run;
    }
    for session in sessions.values_mut() {
        let by_run = || session.run.text("controllerSessionKey").or(session.run.text("requesterSessionKey"));
        let parent = session.entry.text("spawnedBy").or_else(by_run);
        session.parent = parent.map(|key| Session::new(key, &session.agent).key);
    }
    Ok(sessions)
}

/// A transcript that no entry names, such as one from before a reset, is a session under its own name.
fn of_agent(dir: &AgentDir, index: usize, report: &mut Report) -> Result<Vec<Session>, Error> {
    let mut files = BTreeMap::new();
    let mut ids = BTreeSet::new();
    for path in list(&dir.sessions)? {
        let name = file_name(&path);
        if is_transcript(&path) {
            files.insert(name, path);
        } else if name == "cold" || name.contains(".jsonl.deleted.") {
            let reason =
                if name == "cold" { "history in cold storage is not read" } else { "it was deleted" };
            report.skip(format!("{}/sessions/{name}", dir.name), reason);
        }
    }
    if let Some(database) = &dir.database {
        ids.extend(database.distinct("transcript_events", "session_id")?);
    }

    let mut sessions = Vec::new();
    let mut used_files = BTreeSet::new();
    let mut used_ids = BTreeSet::new();
    for (key, (id, entry)) in entries(dir)? {
        let named = entry.text("sessionFile").and_then(|path| path.rsplit(['/', '\\']).next());
        let mut names = named.map(String::from).into_iter().chain([format!("{id}.jsonl")]);
        let file = names.find_map(|name| files.get_key_value(&name));
        let transcript = if ids.contains(&id) {
            Some(Transcript::Rows(index, id.clone()))
        } else {
            file.map(|(_, path)| Transcript::File(path.clone()))
        };
        used_files.extend(file.map(|(name, _)| name));
        used_ids.insert(id);
        sessions.push(Session { entry, transcript, ..Session::new(&key, &dir.name) });
    }
    let unindexed =
        |name: &str, transcript| Session { transcript: Some(transcript), ..Session::new(name, &dir.name) };
    let owners = dir.database.as_ref().map(subagent_windows).transpose()?.unwrap_or_default();
    for id in ids.difference(&used_ids) {
        let transcript = Transcript::Rows(index, id.clone());
        sessions.push(match owners.get(id) {
            None => unindexed(id, transcript),
            // It must not become a root, which has more tools.
            Some((key, parent)) => {
                let is_taken = sessions.iter().any(|session| session.key == *key);
                let name = if is_taken { &format!("subagent:{id}") } else { key };
                Session { entry: serde_json::json!({"spawnedBy": parent}), ..unindexed(name, transcript) }
            }
        });
    }
    let mut stems = BTreeSet::new();
    for (name, path) in files.iter().filter(|(name, _)| !used_files.contains(name)) {
        let lower = name.to_ascii_lowercase();
        let stem = &name[..lower.rfind(".jsonl").or(lower.rfind('.')).unwrap_or(name.len())];
        if !ids.contains(stem) {
            // One id may have been reset twice.
            let name = if stems.insert(stem) { stem } else { name };
            sessions.push(unindexed(name, Transcript::File(path.clone())));
        }
    }
    Ok(sessions)
}

/// Maps the id of each transcript that a subagent has had to its key and its parent's key.
fn subagent_windows(database: &database::Database) -> Result<BTreeMap<String, (String, String)>, Error> {
    let mut owners = BTreeMap::new();
    database.for_each_row("session_windows", "", [], |row| {
        let [id, key, parent] = ["session_id", "session_key", "spawned_by"]
            .map(|name| database::text(row, name).unwrap_or_default());
        owners.extend(key.contains(":subagent:").then_some((id, (key, parent))));
        Ok(())
    })?;
    Ok(owners)
}

/// Reads the agent's index, which maps each key to the id of its transcript and its entry.
fn entries(dir: &AgentDir) -> Result<BTreeMap<String, (String, Value)>, Error> {
    let from_file: BTreeMap<String, Value> = json::read(&dir.sessions.join(INDEX_FILE), MAX_LARGE_BYTES)?;
    let with_id =
        |(key, entry): (String, Value)| (key, (entry.text("sessionId").unwrap_or_default().into(), entry));
    let mut entries: BTreeMap<_, _> =
        from_file.into_iter().filter(|(_, entry)| entry.is_object()).map(with_id).collect();
    if let Some(database) = &dir.database {
        database.for_each_row("session_nodes", "", [], |row| {
            let [key, id] = ["session_key", "current_session_id"]
                .map(|name| database::text(row, name).unwrap_or_default());
            let entry = database.json(row, "entry_json", &format!("the session {key}"))?;
            entries.insert(key, (id, entry));
            Ok(())
        })?;
    }
    Ok(entries)
}
