//! OpenClaw's state directory, in its JSON or its SQLite layout. Where it has both, the database is the newer.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use broodline::config::MAIN_AGENT;
use serde_json::Value;

use super::database::Database;
use super::document::{Document, Node};
use super::includes;
use super::json::{self, Fields, MAX_LARGE_BYTES, MAX_SMALL_BYTES};
use super::secrets::{Secrets, Variables};
use crate::import::error::Error;
use crate::import::names::agent_name;
use crate::import::report::Report;

const CONFIG_FILE: &str = "openclaw.json";
/// The import reads these entries, besides workspaces, copies of the config and transcripts.
const KNOWN_ENTRIES: [&str; 8] =
    [".env", "agents", "cron", "exec-approvals.json", "sessions", "skills", "state", "subagents"];

pub(crate) struct StateDir {
    /// The canonical path.
    pub(crate) path: PathBuf,
    pub(crate) has_config: bool,
    pub(crate) agents: Vec<AgentDir>,
    database: Option<Database>,
}

pub(crate) struct AgentDir {
    pub(crate) name: String,
    pub(crate) sessions: PathBuf,
    pub(crate) database: Option<Database>,
    /// The directory of its keys.
    private: PathBuf,
}

/// Auth profiles, and the state that holds their order. They belong to one agent, or else to all.
pub(crate) struct AuthStore {
    pub(crate) agent: Option<String>,
    pub(crate) store: Value,
    pub(crate) state: Value,
}

impl StateDir {
    pub(crate) fn open(given: &Path) -> Result<Self, Error> {
        let path = given.canonicalize().map_err(Error::of(given))?;
        if !path.is_dir() {
            return Err(Error::new(given, "it is not a directory; name the one that holds openclaw.json"));
        }
        let mut agents = Vec::new();
        for directory in list(&path.join("agents"))?.into_iter().filter(|directory| directory.is_dir()) {
            let name = agent_name(&file_name(&directory));
            agents.push(AgentDir::open(name, directory.join("sessions"), directory.join("agent"))?);
        }
        // Transcripts are here in the oldest layout, and in a directory that holds nothing else.
        let has_config = path.join(CONFIG_FILE).exists();
        for directory in [path.join("sessions")].into_iter().chain((!has_config).then(|| path.clone())) {
            if list(&directory)?.iter().any(|file| is_transcript(file)) {
                agents.push(AgentDir::open(MAIN_AGENT.into(), directory, path.join("agent"))?);
            }
        }
        let database = Database::open(&path.join("state/openclaw.sqlite"))?;
        if !has_config && agents.is_empty() && database.is_none() {
            let cause = "it has no openclaw.json, agents or transcripts; name OpenClaw's state directory";
            return Err(Error::new(given, cause));
        }
        Ok(Self { path, has_config, agents, database })
    }

    /// An agent's `agentDir` takes the place of its directory `agent`.
    pub(crate) fn apply_agent_dirs(&mut self, top: &Node<'_>) -> Result<(), Error> {
        for own in ["agents.entries", "agents.list"].into_iter().flat_map(|path| top.get(path).members()) {
            let private = own.get("agentDir").text().map(|written| self.locate(&written));
            let Some(private) = private.filter(|directory| directory.is_dir()) else { continue };
            let name = agent_name(&own.get("id").text().unwrap_or(own.name().into()));
            let sessions = self.path.join("agents").join(&name).join("sessions");
            let moved = AgentDir::open(name, sessions, private)?;
            match self.agents.iter_mut().find(|dir| dir.name == moved.name) {
                Some(dir) => {
                    dir.private = moved.private;
                    dir.database = moved.database.or(dir.database.take());
                }
                None => self.agents.push(moved),
            }
        }
        Ok(())
    }

    /// Lists the directories that hold keys and transcripts.
    pub(crate) fn private_directories(&self) -> Vec<PathBuf> {
        let own = self.agents.iter().flat_map(|dir| [dir.private.clone(), dir.sessions.clone()]);
        own.chain([self.path.join("credentials")]).collect()
    }

    pub(crate) fn has_database(&self) -> bool {
        self.database.is_some()
    }

    /// Reads the config, resolves its includes, and expands the variables that the directory sets.
    pub(crate) fn config(&self, secrets: &mut Secrets) -> Result<(Document, Variables), Error> {
        let file = self.path.join(CONFIG_FILE);
        let text = json::read_text(&file, MAX_SMALL_BYTES)?.filter(|text| !text.trim().is_empty());
        let text = text.unwrap_or("{}".into());
        let mut value = json::parse(&text).map_err(|error| error.in_file(&file))?;
        includes::resolve(&mut value, &file)?;
        let dot_env = json::read_text(&self.path.join(".env"), MAX_SMALL_BYTES)?;
        let variables = Variables::new(&dot_env.unwrap_or_default(), &value);
        variables.expand_all(&mut value);
        secrets.search(&value);
        variables.0.iter().for_each(|(name, value)| secrets.search_variable(name, value));
        Ok((Document::new(file, text, value), variables))
    }

    /// Reads the auth stores. Those that all agents share come first.
    pub(crate) fn auth(&self, secrets: &mut Secrets) -> Result<Vec<AuthStore>, Error> {
        let mut stores = Vec::new();
        if let Some(database) = &self.database {
            let row = |name: &str| {
                let clause = format!("WHERE state_key = 'authProfiles.{name}'");
                database.values("config_machine_state", "value_json", &clause).map(first)
            };
            stores.push(AuthStore { agent: None, store: row("store")?, state: row("state")? });
        }
        for dir in &self.agents {
            let agent = Some(dir.name.clone()).filter(|name| name != MAIN_AGENT);
            if let Some(database) = &dir.database {
                let store = first(database.values("auth_profile_store", "store_json", "")?);
                let state = first(database.values("auth_profile_state", "state_json", "")?);
                stores.push(AuthStore { agent: agent.clone(), store, state });
            }
            let file = |name| json::read::<Value>(&dir.private.join(name), MAX_SMALL_BYTES);
            let store = file("auth-profiles.json")?;
            stores.push(AuthStore { agent, store, state: file("auth-state.json")? });
            // These hold only copies, so a damaged one is ignored.
            ["models.json", "auth.json"].into_iter().flat_map(file).for_each(|copy| secrets.search(&copy));
        }
        for file in list(&self.path.join("credentials"))? {
            if let Ok(login) = json::read::<Value>(&file, MAX_SMALL_BYTES) {
                secrets.search(&login);
            }
        }
        stores.sort_by_key(|store| store.agent.is_some());
        stores.iter().for_each(|auth| secrets.search(&auth.store));
        Ok(stores)
    }

    pub(crate) fn approvals(&self) -> Result<Value, Error> {
        match self.database_values("exec_approvals_config", "raw_json", "")?.pop() {
            Some(approvals) => Ok(approvals),
            None => json::read(&self.path.join("exec-approvals.json"), MAX_SMALL_BYTES),
        }
    }

    pub(crate) fn jobs(&self) -> Result<Vec<Value>, Error> {
        let path = self.path.join("cron/jobs.json");
        let mut jobs = self.database_values("cron_jobs", "job_json", "ORDER BY rowid")?;
        let mut from_file = members(&path, json::read(&path, MAX_SMALL_BYTES)?, "jobs")?;
        from_file.retain(|old| jobs.iter().all(|new| new.text("id") != old.text("id")));
        jobs.extend(from_file);
        Ok(jobs)
    }

    /// Reads the latest run of each subagent, by its key. A subagent has several if it was steered.
    pub(crate) fn runs(&self) -> Result<BTreeMap<String, Value>, Error> {
        let path = self.path.join("subagents/runs.json");
        let mut runs = members(&path, json::read(&path, MAX_LARGE_BYTES)?, "runs")?;
        runs.extend(self.database_values("subagent_runs", "payload_json", "")?);
        runs.sort_by_key(|run| run.time("createdAt"));
        Ok(runs.into_iter().filter_map(|run| Some((run.text("childSessionKey")?.into(), run))).collect())
    }

    /// Reports the entries that the import does not read. `used` lists the workspaces that it copies.
    pub(crate) fn report_unread(&self, used: &[PathBuf], report: &mut Report) -> Result<(), Error> {
        let of_agents = list(&self.path.join("agents"))?;
        let of_sessions = self.agents.iter().map(|dir| &dir.sessions);
        for directory in [&self.path].into_iter().chain(&of_agents).chain(of_sessions) {
            for path in list(directory)? {
                let name = file_name(&path);
                let is_used = used.iter().any(|used| used.starts_with(&path))
                    || self.agents.iter().any(|dir| {
                        dir.private.starts_with(&path)
                            || dir.sessions == path
                            || (dir.sessions == *directory && is_known_in_sessions(&path))
                    });
                let is_read = *directory == self.path
                    && (KNOWN_ENTRIES.contains(&name.as_str()) || name.starts_with(CONFIG_FILE));
                if !is_used && !is_read && name != "agent" {
                    let name = path.strip_prefix(&self.path).unwrap_or(&path).display();
                    report.skip(name, "Broodline reads nothing of this");
                }
            }
        }
        if self.path.join("cron/runs").is_dir() {
            report.skip("cron/runs", "a job's history starts afresh");
        }
        for (database, table) in self.database.iter().flat_map(|db| [(db, "task_runs"), (db, "flow_runs")]) {
            if let count @ 1.. = database.count(table, "")? {
                report
                    .skip(format!("{count} row(s) of {table}"), "Broodline's registry is of sessions alone");
            }
        }
        Ok(())
    }

    /// Resolves a path in the config. If the state directory has been moved, paths into its old location move with it.
    pub(crate) fn locate(&self, written: &str) -> PathBuf {
        let portable = written.replace('\\', "/");
        let moved = portable.rsplit_once(".openclaw/").map(|(_, rest)| self.path.join(rest));
        let moved = moved.filter(|moved| moved.is_dir()).and_then(|moved| moved.canonicalize().ok());
        moved.unwrap_or_else(|| self.as_written(written))
    }

    /// Returns the directory that the path names, if that exists and [`locate`](Self::locate) prefers another.
    pub(crate) fn shadowed(&self, written: &str) -> Option<PathBuf> {
        Some(self.as_written(written)).filter(|path| path.is_dir() && *path != self.locate(written))
    }

    fn as_written(&self, written: &str) -> PathBuf {
        let written = written.replace("${HOME}", "~");
        let in_home = Path::new(&written).strip_prefix("~").ok().zip(std::env::home_dir());
        let path = in_home.map_or_else(|| self.path.join(&written), |(rest, user)| user.join(rest));
        path.canonicalize().unwrap_or(path)
    }

    fn database_values(&self, table: &str, column: &str, clause: &str) -> Result<Vec<Value>, Error> {
        self.database.as_ref().map_or(Ok(Vec::new()), |database| database.values(table, column, clause))
    }
}

impl AgentDir {
    fn open(name: String, sessions: PathBuf, private: PathBuf) -> Result<Self, Error> {
        let database = Database::open(&private.join("openclaw-agent.sqlite"))?;
        Ok(Self { name, sessions, database, private })
    }
}

/// Lists a directory in order. A missing one counts as empty.
pub(crate) fn list(directory: &Path) -> Result<Vec<PathBuf>, Error> {
    if !directory.is_dir() {
        return Ok(Vec::new());
    }
    let paths = fs::read_dir(directory).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> = paths.map_err(Error::of(directory))?;
    paths.sort();
    Ok(paths)
}

pub(crate) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub(crate) fn is_transcript(path: &Path) -> bool {
    let name = file_name(path).to_lowercase();
    let is_other = [".trajectory.", ".checkpoint.", ".acp-stream."].iter().any(|part| name.contains(part));
    (name.ends_with(".jsonl") || name.ends_with(".ndjson") || name.contains(".jsonl.reset."))
        && !name.starts_with('.')
        && !is_other
}

/// Whether the file is read, is reported with its own reason, or is one of a session's working files.
fn is_known_in_sessions(path: &Path) -> bool {
    let name = file_name(path);
    let is_working = name.ends_with(".lock") || name.contains(".trajectory");
    is_transcript(path)
        || is_working
        || name.contains(".jsonl.deleted.")
        || ["cold", "sessions.json"].contains(&name.as_str())
}

fn first(values: Vec<Value>) -> Value {
    values.into_iter().next().unwrap_or_default()
}

/// Returns the items of the file's list or table of this name.
fn members(path: &Path, file: Value, name: &str) -> Result<Vec<Value>, Error> {
    match if file.is_object() { file.at(name) } else { &file } {
        Value::Null => Ok(Vec::new()),
        Value::Array(items) => Ok(items.clone()),
        Value::Object(table) => Ok(table.values().cloned().collect()),
        _ => Err(Error::new(path, format!("`{name}` must be an object or a list"))),
    }
}
