//! What a tree read, wrote and ran, as its log tells it.
//!
//! The log is the source, and not the tools, so that this also works for a tree that another process ran.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::command::{self, CommandFiles};
use super::files::{Files, Input, Kind, Observation, digest};
use crate::config::values::strings_in;
use crate::{CallId, Error, Event, EventKind, Handle, Row, Supervisor, Timestamp, ToolCall, ToolStatus};

/// The clock that stamps files is coarser than the log's.
const CLOCK_SLACK: Duration = Duration::from_millis(20);
/// Some file systems keep only whole or even seconds.
pub(super) const MAX_CLOCK_SLACK: Duration = Duration::from_secs(2);
/// The tools that touch no file. Any other that is not known here is treated as a command.
const WITHOUT_FILES: [&str; 9] = [
    "agents_list",
    "ask",
    "browser",
    "cron",
    "gateway",
    "message",
    "session_status",
    "subagents",
    "web_fetch",
];
/// A custom or MCP tool with one of these in its name is taken to write the files that it is given.
const WRITING_VERBS: [&str; 6] = ["edit", "format", "move", "patch", "replace", "write"];
const PATCH_HEADINGS: [&str; 4] = ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];

/// The time during which a command or a tool ran. Its JSON is stored.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Period {
    pub(super) from: Timestamp,
    pub(super) to: Timestamp,
}

impl Period {
    pub(super) fn covers(self, change: Timestamp) -> bool {
        let slack = if change.as_millis().is_multiple_of(1_000) { MAX_CLOCK_SLACK } else { CLOCK_SLACK };
        self.from <= change + slack && change <= self.to
    }
}

/// The stored events of a tree, session by session.
pub(super) struct Logs {
    sessions: Vec<(Row, Vec<Event>)>,
    /// The digests with which its sessions last saw each file, by the name of the memo.
    memos: HashMap<String, Vec<String>>,
}

impl Logs {
    pub(super) async fn load(supervisor: &Supervisor, tree: &Handle, root: &Row) -> Result<Self, Error> {
        let mut logs = Self { sessions: Vec::new(), memos: HashMap::new() };
        for row in [root.clone()].into_iter().chain(tree.descendants().await?) {
            let session = supervisor.handle(row.clone());
            let events = session.log().await?;
            if events.iter().any(|event| matches!(event.kind, EventKind::ToolEnd { .. })) {
                for (name, value) in session.remembered().await? {
                    logs.memos.entry(name).or_default().push(value);
                }
            }
            logs.sessions.push((row, events));
        }
        Ok(logs)
    }

    pub(super) fn agents(&self) -> BTreeSet<String> {
        self.sessions.iter().map(|(row, _)| row.spec.agent.clone()).collect()
    }
}

/// How a tree used one input.
#[derive(Default)]
pub(super) struct Use {
    /// When the tree last used it.
    pub(super) at: Timestamp,
    /// Whether a file tool found it.
    was_present: bool,
    /// Whether a file tool changed it.
    is_written: bool,
    /// When a file tool, or a command that evidently writes it, ran.
    writes: Vec<Period>,
    /// The digest of what a search gave.
    result: Option<String>,
}

pub(super) struct Activity<'a> {
    files: &'a Files,
    logs: &'a Logs,
    pub(super) uses: BTreeMap<Input, Use>,
    pub(super) commands: Vec<Period>,
    /// When file tools changed files.
    pub(super) writes: Vec<Period>,
    /// When commands ran that may rewrite any source file.
    formatters: Vec<Period>,
}

impl<'a> Activity<'a> {
    /// This blocks.
    pub(super) fn of(files: &'a Files, logs: &'a Logs) -> Self {
        let mut activity = Self {
            files,
            logs,
            uses: BTreeMap::new(),
            commands: Vec::new(),
            writes: Vec::new(),
            formatters: Vec::new(),
        };
        for (row, events) in &logs.sessions {
            activity.add_session(row, events);
        }
        activity
    }

    /// Whether the tree saw the input as it is now, or made it so. `has_just_ended` says that little can have happened
    /// since the tree's end.
    pub(super) fn has_seen(
        &self,
        input: &Input,
        used: &Use,
        now: &Observation,
        has_just_ended: bool,
    ) -> bool {
        let is_own_change = self.ran_command_at(now.changed_at);
        match (&now.kind, input) {
            (Kind::Collection, Input::Search { .. }) => {
                has_just_ended || used.result.as_ref() == Some(&now.state)
            }
            (Kind::Collection, _) => has_just_ended || now.changed_at <= used.at || is_own_change,
            (Kind::Missing, _) => {
                !used.was_present
                    || used.is_written
                    || is_own_change
                    || (has_just_ended && !self.commands.is_empty())
            }
            (Kind::HashedFile, _) if let Some(digests) = self.digests_seen(input) => {
                digests.contains(&now.state) || self.has_written(used, now)
            }
            _ => now.changed_at <= used.at || is_own_change,
        }
    }

    /// The digests with which the file tools last saw a file.
    pub(super) fn digests_seen(&self, input: &Input) -> Option<&Vec<String>> {
        let Input::Path(name) = input else { return None };
        self.logs.memos.get(&format!("file {}", self.files.real_path(name).display()))
    }

    pub(super) fn ran_command_at(&self, time: Timestamp) -> bool {
        self.commands.iter().any(|command| command.covers(time))
    }

    /// Whether the tree made the file's last change. That some command was running is not enough, because the user may
    /// have saved the file meanwhile.
    pub(super) fn has_written(&self, used: &Use, now: &Observation) -> bool {
        used.writes.iter().chain(&self.formatters).any(|period| period.covers(now.changed_at))
    }

    fn add_session(&mut self, row: &Row, events: &[Event]) {
        let (Some(first), Some(last)) = (events.first(), events.last()) else { return };
        let mut calls = HashMap::<CallId, ToolCall>::new();
        // This holds the start of each open call. The check has no id.
        let mut started = HashMap::<Option<CallId>, Timestamp>::new();
        let mut running_since = first.at;
        for event in events {
            match &event.kind {
                EventKind::Running { .. } => running_since = event.at,
                EventKind::MessageEnd { calls: made, .. } => {
                    calls.extend(made.iter().map(|call| (call.id, call.clone())));
                }
                EventKind::Vetted { call, arguments: Some(arguments), .. } => {
                    if let Some(call) = calls.get_mut(call) {
                        call.arguments.clone_from(arguments);
                    }
                }
                EventKind::ToolStart { call, .. } => drop(started.insert(Some(*call), event.at)),
                EventKind::CheckStart { .. } => drop(started.insert(None, event.at)),
                // A command dies with its process, so what changed before the recovery is not its work.
                EventKind::Recovered { .. } | EventKind::Suspended { .. } => started.clear(),
                // Nor does a check run while it waits for approval.
                EventKind::ApprovalAnswered { .. } => {
                    started.entry(None).and_modify(|at| *at = event.at);
                }
                EventKind::ToolEnd { call, status, output, .. } => {
                    let period =
                        Period { from: started.remove(&Some(*call)).unwrap_or(event.at), to: event.at };
                    if let Some(call) = calls.remove(call) {
                        let output = Some(output.as_str()).filter(|_| *status == ToolStatus::Ok);
                        self.add_call(&call, output, period, last.at);
                    }
                }
                EventKind::CheckEnd { .. } => {
                    if let Some(command) = &row.spec.check {
                        let period =
                            Period { from: started.remove(&None).unwrap_or(running_since), to: event.at };
                        self.add_command(command::of_command(self.files, "", command), period);
                    }
                }
                // An outside agent's own calls are not logged, so it counts as one long command on what its task names.
                EventKind::Attached { .. } => {
                    let named = command::files_named(self.files, Path::new(""), &row.spec.task);
                    self.add_command(CommandFiles::new(named, true), Period { from: first.at, to: last.at });
                }
                // The log of a deleted child is gone, so it may have read any file.
                EventKind::Spawned { child, .. }
                    if !self.logs.sessions.iter().any(|(row, _)| row.spec.id == *child) =>
                {
                    self.add_command(CommandFiles::default(), Period { from: event.at, to: last.at });
                }
                _ => {}
            }
        }
    }

    /// `output` is that of a call that succeeded.
    fn add_call(
        &mut self,
        call: &ToolCall,
        output: Option<&str>,
        mut period: Period,
        session_end: Timestamp,
    ) {
        let Ok(arguments) = serde_json::from_str::<Value>(&call.arguments) else { return };
        let texts = |fields: &[&str]| -> Vec<&str> {
            fields.iter().filter_map(|field| arguments.get(field)).flat_map(strings_in).collect()
        };
        let (paths, writes) = match call.name.as_str() {
            "read" | "pdf" | "canvas" | "image" => (texts(&["path", "target", "image", "images"]), false),
            "write" | "edit" => (texts(&["path"]), true),
            "image_generate" => {
                let written = output.and_then(|output| output.strip_prefix("Wrote ")?.rsplit_once(": "));
                (written.map(|(path, _)| path).into_iter().collect(), true)
            }
            "apply_patch" => {
                let lines = texts(&["input", "patch"]).into_iter().flat_map(str::lines);
                let paths =
                    lines.filter_map(|line| PATCH_HEADINGS.iter().find_map(|it| line.strip_prefix(it)));
                (paths.map(str::trim).collect(), true)
            }
            "find" | "grep" => match output {
                Some(output) => {
                    let search = Input::Search { tool: call.name.clone(), arguments: call.arguments.clone() };
                    self.note_use(search, period.to).result = Some(digest(output));
                    return;
                }
                None => (texts(&["path"]), false),
            },
            "exec" | "process" => {
                if arguments["background"] == true || arguments["yieldMs"].is_number() {
                    period.to = session_end;
                }
                let directory = arguments["workdir"].as_str().unwrap_or_default();
                let command = texts(&["command", "data"]).join("\n");
                return self.add_command(command::of_command(self.files, directory, &command), period);
            }
            name if WITHOUT_FILES.contains(&name) || name.starts_with("sessions_") => return,
            name => {
                let writes = WRITING_VERBS.iter().any(|verb| name.contains(verb));
                let texts = strings_in(&arguments).into_iter();
                let named = texts.flat_map(|text| command::files_named(self.files, Path::new(""), text));
                return self.add_command(CommandFiles::new(named, writes), period);
            }
        };
        for path in paths {
            let used = self.note_use(Input::Path(self.files.name_of(path)), period.to);
            used.was_present |= output.is_some();
            if output.is_some() && writes {
                used.is_written = true;
                used.writes.push(period);
            }
        }
        if writes {
            self.writes.push(period);
        }
    }

    fn add_command(&mut self, command: CommandFiles, period: Period) {
        for input in command.named {
            let is_written = command.written.contains(&input);
            let used = self.note_use(input, period.to);
            if is_written {
                used.writes.push(period);
            }
        }
        if command.is_formatter {
            self.formatters.push(period);
        }
        self.commands.push(period);
    }

    pub(super) fn note_use(&mut self, input: Input, at: Timestamp) -> &mut Use {
        let used = self.uses.entry(input).or_default();
        used.at = used.at.max(at);
        used
    }
}
