//! Worktrees and merge targets in memory, with agents that edit them. The process can die before or after each step.
//!
//! A file is a list of words. An agent's task is `NAME PATH` and any further words, and it adds all but the path to that
//! file. The check `test` fails on a conflict marker, and on the word `breaks:NAME` if any file has the word `NAME`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use broodline::testing::Turn;
use broodline::{
    BoxError, Builder, Candidate, Change, EventKind, FnTool, Handle, Landing, MergeInto, MergeTargets,
    ModelError, Rebased, Reply, ReturnCause, Settings, Spec, Stacked, Submitted, ToolContext, Worktree,
    Worktrees, async_trait,
};
use parking_lot::{Mutex, MutexGuard};
use serde_json::json;

use super::Gate;
use super::faulty_store::Faults;
use super::rig::{Rig, kinds, name, pass};

pub(crate) type Files = BTreeMap<Arc<str>, Arc<str>>;

/// The directory of the roots.
pub(crate) const HOME: &str = "home";
pub(crate) const CHECK_SECONDS: u64 = 2;
const MARKER: &str = "<<<";

#[derive(Clone, Default)]
pub(crate) struct Repository(Arc<Mutex<Disk>>);

#[derive(Default)]
pub(crate) struct Disk {
    /// The files of each directory and branch.
    directories: HashMap<String, Files>,
    /// A state's name is its index.
    states: Vec<Files>,
    /// The state that each directory had when it was last read.
    heads: HashMap<String, usize>,
    worktrees: BTreeMap<String, Checkout>,
    /// The state that each revision landed in.
    revisions: HashMap<String, String>,
    /// The names of the changes that landed, in order.
    pub(crate) landed: Vec<String>,
    /// Each state that a landing gave a target.
    pub(crate) history: Vec<Files>,
    /// The command of each check that the queue ran.
    pub(crate) checks: Vec<String>,
    pub(crate) failing_checks: usize,
    /// Changes with these names are blocked.
    pub(crate) blocked: BTreeSet<String>,
    /// Stacking a change with this name is an error.
    pub(crate) poison: Option<String>,
    /// Checks take no time, and the queue hardly waits for company.
    is_quick: bool,
    pub(crate) is_locked: bool,
    pub(crate) landing_gate: Option<Gate>,
    /// The faults of the process, which takes no step once it is dead.
    pub(crate) process: Arc<Mutex<Faults>>,
    pub(crate) steps: usize,
    pub(crate) fatal_step: Option<usize>,
}

struct Checkout {
    origin: String,
    base: Files,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Edit {
    path: String,
    add: String,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Command {
    command: String,
}

impl Repository {
    pub(crate) fn quick() -> Self {
        Self(Arc::new(Mutex::new(Disk { is_quick: true, ..Disk::default() })))
    }

    pub(crate) fn disk(&self) -> MutexGuard<'_, Disk> {
        self.0.lock()
    }

    /// A rig whose agent has the tools `edit` and `exec`, and whose supervisor merges here.
    pub(crate) fn equip(&self, rig: Rig, tune: impl Fn(Builder) -> Builder + Send + Sync + 'static) -> Rig {
        let (for_tools, for_builder) = (self.clone(), self.clone());
        let rig = rig.shaped(move |agent| {
            let (editor, runner) = (for_tools.clone(), for_tools.clone());
            let edit = FnTool::new("edit", "", move |cx, Edit { path, add }| {
                std::future::ready(editor.edit(cx.session(), &path, &add).map(|()| "edited"))
            });
            let exec =
                FnTool::new("exec", "", move |cx, Command { command }| runner.clone().exec(cx, command));
            agent.tool(edit.safe_to_replay()).tool(exec)
        });
        rig.tuned(move |builder| {
            tune(builder.worktrees(for_builder.clone()).merge_targets(for_builder.clone()))
        })
    }

    /// A rig in which every session is an [`author`].
    pub(crate) fn rig(&self) -> Rig {
        self.equip(Rig::new(author), |builder| builder.lane("main", 50))
    }

    /// Adds words to a file of the session's. With none to add, it removes the file's markers and its `breaks:` words.
    pub(crate) fn edit(&self, session: &Spec, path: &str, add: &str) -> Result<(), BoxError> {
        self.step(|disk| {
            let old = disk.directory(folder(session)).get(path).cloned().unwrap_or_default();
            let is_kept = |word: &&str| !add.is_empty() || (*word != MARKER && !word.starts_with("breaks:"));
            let words: BTreeSet<_> =
                old.split_whitespace().filter(is_kept).chain(add.split_whitespace()).collect();
            disk.write(folder(session), path, &Vec::from_iter(words).join(" "));
        })
    }

    async fn exec(self, cx: ToolContext, command: String) -> Result<&'static str, BoxError> {
        if command == "ask" {
            cx.ask_approval("check", folder(cx.session())).await?;
        }
        let is_for_queue = folder(cx.session()).starts_with("check ");
        let (files, is_flaky) = self.step(|disk| {
            let is_flaky = is_for_queue && disk.failing_checks > 0;
            disk.failing_checks -= usize::from(is_flaky);
            disk.checks.extend(is_for_queue.then(|| command.clone()));
            (disk.directory(folder(cx.session())).clone(), is_flaky)
        })?;
        let is_slow = is_for_queue && !self.disk().is_quick;
        pass(if is_slow { CHECK_SECONDS } else { 0 }).await;
        let passes = match command.split_once(' ') {
            Some(("has", path)) => files.contains_key(path),
            _ => is_sound(&files),
        };
        if passes && !is_flaky { Ok("passed") } else { Err("1 test failed".into()) }
    }

    /// Makes one atomic change. Its two sides are both points at which the process may die.
    fn step<T>(&self, change: impl FnOnce(&mut Disk) -> T) -> Result<T, BoxError> {
        let mut disk = self.disk();
        disk.survive()?;
        let result = change(&mut disk);
        disk.survive()?;
        Ok(result)
    }
}

impl Disk {
    fn survive(&mut self) -> Result<(), BoxError> {
        let mut process = self.process.lock();
        process.is_dead |= self.fatal_step == Some(self.steps);
        self.steps += 1;
        if process.is_dead { Err("the process is dead".into()) } else { Ok(()) }
    }

    pub(crate) fn directory(&mut self, name: &str) -> &mut Files {
        self.directories.entry(name.into()).or_default()
    }

    pub(crate) fn write(&mut self, directory: &str, path: &str, text: &str) {
        self.directory(directory).insert(path.into(), text.into());
    }

    /// The directory's files, as `PATH: WORDS`.
    pub(crate) fn listing(&mut self, directory: &str) -> Vec<String> {
        self.directory(directory).iter().map(|(path, text)| format!("{path}: {text}")).collect()
    }

    /// How many worktrees and directories for checks there are.
    pub(crate) fn leftovers(&self) -> usize {
        self.worktrees.len() + self.directories.keys().filter(|name| name.starts_with("check ")).count()
    }

    fn store(&mut self, files: Files) -> String {
        self.states.push(files);
        (self.states.len() - 1).to_string()
    }

    fn state(&self, name: &str) -> &Files {
        &self.states[name.parse::<usize>().unwrap()]
    }

    fn head(&mut self, target: &str) -> String {
        let files = self.directory(target).clone();
        if self.heads.get(target).is_none_or(|head| self.states[*head] != files) {
            self.heads.insert(target.into(), self.states.len());
            self.store(files);
        }
        self.heads[target].to_string()
    }
}

fn folder(session: &Spec) -> &str {
    session.settings.get("folder").map_or(HOME, String::as_str)
}

fn author_of(change: &Candidate) -> String {
    change.session.task.trim_matches('"').split(' ').next().unwrap().into()
}

pub(crate) fn is_sound(files: &Files) -> bool {
    let words = || files.values().flat_map(|text| text.split(' '));
    let mut victims = words().filter_map(|word| word.strip_prefix("breaks:"));
    words().all(|word| word != MARKER) && !victims.any(|victim| words().any(|word| word == victim))
}

/// Applies the edits from `base` to `theirs`, and returns the paths in which it marked conflicts.
fn merge(ours: &mut Files, base: &Files, theirs: &Files) -> Vec<String> {
    let mut conflicts = Vec::new();
    for (path, text) in theirs.iter().filter(|(path, text)| base.get(*path) != Some(*text)) {
        let text = match ours.get(path) {
            Some(other) if Some(other) != base.get(path) && other != text => {
                conflicts.push(path.to_string());
                format!("{MARKER} {other} {text}").into()
            }
            _ => text.clone(),
        };
        ours.insert(path.clone(), text);
    }
    conflicts
}

#[async_trait]
impl Worktrees for Repository {
    async fn open(&self, session: &Spec) -> Result<Settings, BoxError> {
        let own = session.id.to_string();
        let origin =
            if folder(session) == own { session.settings["origin"].as_str() } else { folder(session) };
        self.step(|disk| {
            if !disk.worktrees.contains_key(&own) {
                let base = disk.directory(origin).clone();
                *disk.directory(&own) = base.clone();
                disk.worktrees.insert(own.clone(), Checkout { origin: origin.into(), base });
            }
        })?;
        Ok([("folder".into(), own.clone()), ("origin".into(), origin.into())].into())
    }

    async fn close(&self, session: &Spec) -> Option<Worktree> {
        let own = session.id.to_string();
        let is_kept = self.step(|disk| {
            if disk.worktrees.get(&own).is_some_and(|worktree| worktree.base == disk.directories[&own]) {
                disk.worktrees.remove(&own);
                disk.directories.remove(&own);
            }
            disk.worktrees.contains_key(&own)
        });
        is_kept.unwrap_or(true).then(|| Worktree::new(&own, "kept"))
    }
}

#[async_trait]
impl MergeTargets for Repository {
    async fn submit(&self, session: &Spec, _summary: &str) -> Result<Submitted, BoxError> {
        let own = session.id.to_string();
        self.step(|disk| {
            let (files, Checkout { origin, base }) = (disk.directories[&own].clone(), &disk.worktrees[&own]);
            let target = match &session.merge {
                Some(MergeInto::Branch(name)) => name.clone(),
                _ => origin.clone(),
            };
            let changed = files.iter().filter(|(path, text)| base.get(*path) != Some(*text));
            let paths: Vec<_> = changed.map(|(path, _)| path.to_string()).collect();
            if paths.is_empty() {
                Submitted::Nothing
            } else if files.values().any(|text| text.contains(MARKER)) {
                Submitted::Unresolved("It still has markers.".into())
            } else {
                let base = disk.store(base.clone());
                Submitted::Change(Change::new(target, base, disk.store(files)).with_files(paths))
            }
        })
    }

    async fn head(&self, change: &Candidate) -> Result<String, BoxError> {
        self.step(|disk| disk.head(&change.change.target))
    }

    async fn stack(&self, head: &str, changes: &[Candidate]) -> Result<Vec<Stacked>, BoxError> {
        if changes.iter().any(|change| Some(author_of(change)) == self.disk().poison) {
            return Err("an object is corrupt".into());
        }
        self.step(|disk| {
            let mut top = disk.state(head).clone();
            let stack = |candidate: &Candidate| {
                if disk.blocked.contains(&author_of(candidate)) {
                    return Stacked::Blocked("the user is editing that file".into());
                }
                let (mut merged, change) = (top.clone(), &candidate.change);
                match merge(&mut merged, disk.state(&change.base), disk.state(&change.revision)) {
                    conflicts if conflicts.is_empty() => top = merged,
                    conflicts => return Stacked::Conflict(conflicts),
                }
                Stacked::Merged(disk.store(top.clone()))
            };
            changes.iter().map(stack).collect()
        })
    }

    async fn check_out(&self, state: &str, change: &Candidate) -> Result<Settings, BoxError> {
        let directory = format!("check {}", change.change.target);
        self.step(|disk| *disk.directory(&directory) = disk.state(state).clone())?;
        Ok([("folder".into(), directory)].into())
    }

    async fn land(&self, head: &str, state: &str, changes: &[Candidate]) -> Result<Landing, BoxError> {
        let gate = self.disk().landing_gate.clone();
        if let Some(gate) = gate {
            gate.opened().await;
        }
        let target = &changes[0].change.target;
        self.step(|disk| {
            if disk.is_locked {
                return Landing::Blocked("the target is locked".into());
            } else if disk.head(target) != head {
                return Landing::Moved;
            }
            let files = disk.state(state).clone();
            *disk.directory(target) = files.clone();
            disk.history.push(files);
            let new_head = disk.head(target);
            for change in changes {
                disk.landed.push(author_of(change));
                disk.revisions.insert(change.change.revision.clone(), new_head.clone());
            }
            Landing::Landed(new_head)
        })
    }

    async fn landed(&self, change: &Candidate) -> Result<Option<String>, BoxError> {
        self.step(|disk| disk.revisions.get(&change.change.revision).cloned())
    }

    async fn advance(&self, change: &Candidate) -> Result<Settings, BoxError> {
        self.step(|disk| {
            let landed = disk.state(&change.change.revision).clone();
            disk.worktrees.get_mut(&change.session.id.to_string()).unwrap().base = landed;
            Settings::new()
        })
    }

    async fn rebase(&self, Candidate { session, change, .. }: &Candidate) -> Result<Rebased, BoxError> {
        let own = session.id.to_string();
        self.step(|disk| {
            let base = disk.directory(&change.target).clone();
            let mut files = base.clone();
            let conflicts = merge(&mut files, disk.state(&change.base), disk.state(&change.revision));
            *disk.directory(&own) = files;
            disk.worktrees.get_mut(&own).unwrap().base = base;
            Rebased::new(Settings::new(), conflicts)
        })
    }

    async fn rest(&self, target: &str) {
        let _ = self.step(|disk| disk.directories.remove(&format!("check {target}")));
    }

    fn gathering_time(&self) -> Duration {
        Duration::from_millis(if self.disk().is_quick { 20 } else { 5_000 })
    }

    fn patience(&self) -> Duration {
        Duration::from_secs(100)
    }
}

/// Makes the edit that its task names, and mends its file whenever that comes back, unless it is `stubborn`.
///
/// The words `takes:N` and `mends:N` say for how many seconds it thinks first, and are not added to the file.
pub(crate) async fn author(turn: Turn) -> Result<Reply, ModelError> {
    let words: Vec<_> = name(&turn).split(' ').collect();
    let seconds = |prefix: &str| {
        words.iter().find_map(|word| word.strip_prefix(prefix)?.parse::<u64>().ok()).unwrap_or(0)
    };
    let edit = |add: &str| Reply::call("edit", json!({"path": words[1], "add": add}));
    Ok(match turn.last() {
        _ if turn.replies() == 0 && words.len() > 1 => {
            pass(seconds("takes:")).await;
            let is_added = |word: &&str| word.starts_with("breaks:");
            let added: Vec<_> =
                [words[0]].into_iter().chain(words.iter().copied().filter(is_added)).collect();
            edit(&added.join(" "))
        }
        last if last.contains("was not merged") && !words.contains(&"stubborn") => {
            pass(seconds("mends:")).await;
            edit("")
        }
        last if last.contains("Add ") => edit(last.rsplit(' ').next().unwrap()),
        _ => Reply::text(format!("RESULT[{}]", words[0])),
    })
}

/// Why the session's change went back to it, each time.
pub(crate) async fn returns(session: &Handle) -> Vec<ReturnCause> {
    let cause = |kind| if let EventKind::MergeReturned { cause, .. } = kind { Some(cause) } else { None };
    kinds(session).await.into_iter().filter_map(cause).collect()
}
