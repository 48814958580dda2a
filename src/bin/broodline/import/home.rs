//! OpenClaw's state folder, in either layout. Where it has a thing both ways, the database is the newer.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::database::Database;
use super::document::{Document, Node};
use super::json::{self, Fields, MAX_LARGE_BYTES, MAX_SMALL_BYTES};
use super::secrets::{Secrets, Variables};
use super::{Fault, Report, includes};

const CONFIG: &str = "openclaw.json";
/// What is read, besides workspaces, copies of the config and transcripts.
const READ: [&str; 8] =
    [".env", "agents", "cron", "exec-approvals.json", "sessions", "skills", "state", "subagents"];

pub(super) struct Home {
    /// With no link in it.
    pub(super) path: PathBuf,
    pub(super) has_config: bool,
    pub(super) agents: Vec<AgentHome>,
    database: Option<Database>,
}

pub(super) struct AgentHome {
    pub(super) name: String,
    pub(super) sessions: PathBuf,
    pub(super) database: Option<Database>,
    /// Of its keys.
    private: PathBuf,
}

/// Auth profiles, and the state that has their order. They are an agent's, or else everyone's.
pub(super) struct AuthStore {
    pub(super) agent: Option<String>,
    pub(super) store: Value,
    pub(super) state: Value,
}

impl Home {
    pub(super) fn open(given: &Path) -> Result<Self, Fault> {
        let path = given.canonicalize().map_err(Fault::of(given))?;
        if !path.is_dir() {
            return Err(Fault::new(given, "it is not a folder; name the one that holds openclaw.json"));
        }
        let mut agents = Vec::new();
        for folder in list(&path.join("agents"))?.into_iter().filter(|folder| folder.is_dir()) {
            let name = agent_name(&file_name(&folder));
            agents.push(AgentHome::open(name, folder.join("sessions"), folder.join("agent"))?);
        }
        // From before there were several agents, or a folder of transcripts alone.
        let has_config = path.join(CONFIG).exists();
        for folder in [path.join("sessions")].into_iter().chain((!has_config).then(|| path.clone())) {
            if list(&folder)?.iter().any(|file| is_transcript(file)) {
                agents.push(AgentHome::open(
                    broodline::config::MAIN_AGENT.into(),
                    folder,
                    path.join("agent"),
                )?);
            }
        }
        let database = Database::open(&path.join("state/openclaw.sqlite"))?;
        if !has_config && agents.is_empty() && database.is_none() {
            let cause = "it has no openclaw.json, agents or transcripts; name OpenClaw's state folder";
            return Err(Fault::new(given, cause));
        }
        Ok(Self { path, has_config, agents, database })
    }

    /// An agent's `agentDir` takes the place of its folder `agent`.
    pub(super) fn follow_agent_folders(&mut self, top: &Node<'_>) -> Result<(), Fault> {
        for own in ["agents.entries", "agents.list"].into_iter().flat_map(|path| top.get(path).members()) {
            let private = own.get("agentDir").text().map(|written| self.locate(&written));
            let Some(private) = private.filter(|folder| folder.is_dir()) else { continue };
            let name = agent_name(&own.get("id").text().unwrap_or(own.name().into()));
            let sessions = self.path.join("agents").join(&name).join("sessions");
            let moved = AgentHome::open(name, sessions, private)?;
            match self.agents.iter_mut().find(|home| home.name == moved.name) {
                Some(home) => {
                    (home.private, home.database) = (moved.private, moved.database.or(home.database.take()))
                }
                None => self.agents.push(moved),
            }
        }
        Ok(())
    }

    /// Those with keys and transcripts.
    pub(super) fn private_folders(&self) -> Vec<PathBuf> {
        let own = self.agents.iter().flat_map(|home| [home.private.clone(), home.sessions.clone()]);
        own.chain([self.path.join("credentials")]).collect()
    }

    pub(super) fn has_database(&self) -> bool {
        self.database.is_some()
    }

    /// With what it includes, and the variables that the folder sets filled in.
    pub(super) fn config(&self, secrets: &mut Secrets) -> Result<(Document, Variables), Fault> {
        let file = self.path.join(CONFIG);
        let text = json::read_text(&file, MAX_SMALL_BYTES)?.filter(|text| !text.trim().is_empty());
        let text = text.unwrap_or("{}".into());
        let mut value = json::parse(&text).map_err(|(line, cause)| Fault::new(&file, cause).on_line(line))?;
        includes::resolve(&mut value, &file)?;
        let dot_env = json::read_text(&self.path.join(".env"), MAX_SMALL_BYTES)?;
        let variables = Variables::new(&dot_env.unwrap_or_default(), &value);
        variables.fill(&mut value);
        secrets.search(&value);
        variables.0.iter().for_each(|(name, value)| secrets.search_variable(name, value));
        Ok((Document::new(file, text, value), variables))
    }

    /// Everyone's come first, and then the main agent's.
    pub(super) fn auth(&self, secrets: &mut Secrets) -> Result<Vec<AuthStore>, Fault> {
        let mut stores = Vec::new();
        if let Some(database) = &self.database {
            let row = |name: &str| {
                let rest = format!("WHERE state_key = 'authProfiles.{name}'");
                database.values("config_machine_state", "value_json", &rest).map(first)
            };
            stores.push(AuthStore { agent: None, store: row("store")?, state: row("state")? });
        }
        for home in &self.agents {
            let agent = Some(home.name.clone()).filter(|name| name != broodline::config::MAIN_AGENT);
            if let Some(database) = &home.database {
                let store = first(database.values("auth_profile_store", "store_json", "")?);
                let state = first(database.values("auth_profile_state", "state_json", "")?);
                stores.push(AuthStore { agent: agent.clone(), store, state });
            }
            let file = |name| json::read::<Value>(&home.private.join(name), MAX_SMALL_BYTES);
            stores.push(AuthStore {
                agent,
                store: file("auth-profiles.json")?,
                state: file("auth-state.json")?,
            });
            // These hold only copies, so one that is damaged stands in nobody's way.
            ["models.json", "auth.json"].into_iter().flat_map(file).for_each(|copy| secrets.search(&copy));
        }
        for file in list(&self.path.join("credentials"))? {
            json::read::<Value>(&file, MAX_SMALL_BYTES).iter().for_each(|login| secrets.search(login));
        }
        stores.sort_by_key(|store| store.agent.is_some());
        stores.iter().for_each(|auth| secrets.search(&auth.store));
        Ok(stores)
    }

    pub(super) fn approvals(&self) -> Result<Value, Fault> {
        match self.stored("exec_approvals_config", "raw_json", "")?.pop() {
            Some(approvals) => Ok(approvals),
            None => json::read(&self.path.join("exec-approvals.json"), MAX_SMALL_BYTES),
        }
    }

    pub(super) fn jobs(&self) -> Result<Vec<Value>, Fault> {
        let path = self.path.join("cron/jobs.json");
        let mut jobs = self.stored("cron_jobs", "job_json", "ORDER BY rowid")?;
        let mut filed = members(&path, json::read(&path, MAX_SMALL_BYTES)?, "jobs")?;
        filed.retain(|old| jobs.iter().all(|new| new.text("id") != old.text("id")));
        jobs.extend(filed);
        Ok(jobs)
    }

    /// The latest run of each subagent, by its key. A steer starts another.
    pub(super) fn runs(&self) -> Result<BTreeMap<String, Value>, Fault> {
        let path = self.path.join("subagents/runs.json");
        let mut runs = members(&path, json::read(&path, MAX_LARGE_BYTES)?, "runs")?;
        runs.extend(self.stored("subagent_runs", "payload_json", "")?);
        runs.sort_by_key(|run| run.time("createdAt"));
        Ok(runs.into_iter().filter_map(|run| Some((run.text("childSessionKey")?.into(), run))).collect())
    }

    /// `used` are the workspaces.
    pub(super) fn list_unread(&self, used: &[PathBuf], report: &mut Report) -> Result<(), Fault> {
        let of_agents = list(&self.path.join("agents"))?;
        let of_sessions = self.agents.iter().map(|home| &home.sessions);
        for folder in [&self.path].into_iter().chain(&of_agents).chain(of_sessions) {
            for path in list(folder)? {
                let name = file_name(&path);
                let is_used = used.iter().any(|used| used.starts_with(&path))
                    || self.agents.iter().any(|home| {
                        home.private.starts_with(&path)
                            || home.sessions == path
                            || (home.sessions == *folder && is_known_in_sessions(&path))
                    });
                let is_read =
                    *folder == self.path && (READ.contains(&name.as_str()) || name.starts_with(CONFIG));
                if !is_used && !is_read && name != "agent" {
                    report.leave(
                        path.strip_prefix(&self.path).unwrap_or(&path).display(),
                        "Broodline reads nothing of this",
                    );
                }
            }
        }
        if self.path.join("cron/runs").is_dir() {
            report.leave("cron/runs", "a job's history starts afresh");
        }
        for (database, table) in self.database.iter().flat_map(|it| [(it, "task_runs"), (it, "flow_runs")]) {
            if let count @ 1.. = database.count(table, "")? {
                report
                    .leave(format!("{count} row(s) of {table}"), "Broodline's registry is of sessions alone");
            }
        }
        Ok(())
    }

    /// What a path in the config stands for. A folder that was moved here has its own parts within it.
    pub(super) fn locate(&self, written: &str) -> PathBuf {
        let portable = written.replace('\\', "/");
        let moved = portable.rsplit_once(".openclaw/").map(|(_, rest)| self.path.join(rest));
        let moved = moved.filter(|moved| moved.is_dir()).and_then(|moved| moved.canonicalize().ok());
        moved.unwrap_or_else(|| self.as_written(written))
    }

    /// The folder that the path names, where that exists and is not the one [located](Self::locate).
    pub(super) fn passed_over(&self, written: &str) -> Option<PathBuf> {
        Some(self.as_written(written)).filter(|path| path.is_dir() && *path != self.locate(written))
    }

    fn as_written(&self, written: &str) -> PathBuf {
        let written = written.replace("${HOME}", "~");
        let in_home = Path::new(&written).strip_prefix("~").ok().zip(std::env::home_dir());
        let path = in_home.map_or_else(|| self.path.join(&written), |(rest, home)| home.join(rest));
        path.canonicalize().unwrap_or(path)
    }

    fn stored(&self, table: &str, column: &str, rest: &str) -> Result<Vec<Value>, Fault> {
        self.database.as_ref().map_or(Ok(Vec::new()), |database| database.values(table, column, rest))
    }
}

impl AgentHome {
    fn open(name: String, sessions: PathBuf, private: PathBuf) -> Result<Self, Fault> {
        Ok(Self {
            name,
            sessions,
            database: Database::open(&private.join("openclaw-agent.sqlite"))?,
            private,
        })
    }
}

/// As OpenClaw makes one of an id, which suits Broodline too.
pub(super) fn agent_name(id: &str) -> String {
    let id = id.trim().to_lowercase();
    let words: Vec<_> = id.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c)).collect();
    let name: String = words.join("-").trim_matches('-').chars().take(64).collect();
    if name.is_empty() { broodline::config::MAIN_AGENT.into() } else { name }
}

/// In order. A folder that is missing is empty.
pub(super) fn list(folder: &Path) -> Result<Vec<PathBuf>, Fault> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let paths = fs::read_dir(folder).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> = paths.map_err(Fault::of(folder))?;
    paths.sort();
    Ok(paths)
}

pub(super) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub(super) fn is_transcript(path: &Path) -> bool {
    let name = file_name(path).to_lowercase();
    let is_other = [".trajectory.", ".checkpoint.", ".acp-stream."].iter().any(|part| name.contains(part));
    (name.ends_with(".jsonl") || name.ends_with(".ndjson") || name.contains(".jsonl.reset."))
        && !name.starts_with('.')
        && !is_other
}

/// It is read, or reported with its own reason, or one of the working files of which each session has some.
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

/// The items of a file's list or table of this name.
fn members(path: &Path, file: Value, name: &str) -> Result<Vec<Value>, Fault> {
    match if file.is_object() { file.at(name) } else { &file } {
        Value::Null => Ok(Vec::new()),
        Value::Array(items) => Ok(items.clone()),
        Value::Object(table) => Ok(table.values().cloned().collect()),
        _ => Err(Fault::new(path, format!("`{name}` must be an object or a list"))),
    }
}
