//! What one item's result depends on, and the state of each such input when the item ended.
//!
//! Whatever takes [`Files`] here reads them, and so blocks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::activity::{Activity, Logs, Period};
use super::files::{Files, Input, Kind, MISSING};
use crate::config::values::strings_in;
use crate::{Row, SessionId, Timestamp};

/// An item with more inputs or commands than this is never reused, since its record would not fit in a note.
const MAX_ENTRIES: usize = 10_000;
const MAX_PATH_BYTES: usize = 4_096;

/// What an item depends on. Its JSON is stored.
#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) session: SessionId,
    /// A retry ends the same session again, and needs a new record.
    pub(super) ended_at: Option<Timestamp>,
    /// The digest of the config's prompt for each agent in its tree.
    pub(super) prompts: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) inputs: Vec<Entry>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) commands: Vec<Period>,
    /// When its file tools changed files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) writes: Vec<Period>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    input: Input,
    /// This is `None` if the input had already changed since the item used it, or cannot be observed.
    state: Option<String>,
    /// Whether the item itself names this file.
    is_own: bool,
    /// Whether the item made its last change.
    is_written: bool,
}

/// The states of an item's own files just before its tree was spawned, where this process spawned it.
pub(in crate::app::batch) type InitialStates = BTreeMap<Input, String>;

/// What is known of when and where a tree ran.
pub(super) struct RunContext {
    pub(super) has_just_ended: bool,
    /// Whether its tools worked on another host's files.
    pub(super) is_remote: bool,
    pub(super) initial: InitialStates,
}

pub(super) fn initial_states(files: &Files, item: &Value) -> InitialStates {
    let inputs = paths_named_by(files, item).into_iter().map(Input::Path);
    inputs.filter_map(|input| files.observe(&input).map(|now| (input, now.state))).collect()
}

/// The names of the paths that an item may stand for: its line, or the fields of its row.
fn paths_named_by(files: &Files, item: &Value) -> Vec<String> {
    let could_be_path = |text: &&str| (1..=MAX_PATH_BYTES).contains(&text.len()) && !text.contains('\n');
    strings_in(item).into_iter().filter(could_be_path).map(|text| files.name_of(text)).collect()
}

impl Record {
    /// The caller adds the prompts. This may run long after the end, since an input that has changed meanwhile is marked so.
    pub(super) fn take(files: &Files, root: &Row, logs: &Logs, item: &Value, context: RunContext) -> Self {
        let mut activity = Activity::of(files, logs);
        if context.is_remote && !(activity.uses.is_empty() && activity.commands.is_empty()) {
            activity.note_use(Input::Untraceable, root.spec.created_at);
        }
        let mut own = Vec::new();
        for name in paths_named_by(files, item) {
            let path = files.root.join(&name);
            let input = Input::Path(name);
            if path.is_file() || (!path.exists() && activity.uses.contains_key(&input)) {
                activity.note_use(input.clone(), root.spec.created_at);
                own.push(input);
            }
        }
        if activity.uses.len() + activity.commands.len() + activity.writes.len() > MAX_ENTRIES {
            activity.uses.retain(|input, _| own.contains(input));
            activity.commands.clear();
            activity.writes.clear();
            activity.note_use(Input::Untraceable, root.spec.created_at);
        }
        let mut inputs = Vec::new();
        for (input, used) in &activity.uses {
            let is_own = own.contains(input);
            let mut entry = Entry { input: input.clone(), state: None, is_own, is_written: false };
            if let Some(now) = files.observe(input) {
                let initial = context.initial.get(input);
                // A command that created the file, or left its content as it was, overwrote no edit of the user's.
                entry.is_written = activity.has_written(used, &now)
                    || (activity.ran_command_at(now.changed_at)
                        && initial.is_some_and(|state| state == MISSING || *state == now.state));
                let is_seen = if is_own && now.kind != Kind::Missing {
                    entry.is_written
                        || match activity.digests_seen(input).filter(|_| now.kind == Kind::HashedFile) {
                            Some(digests) => digests.contains(&now.state),
                            None => {
                                initial.map_or(now.changed_at <= root.spec.created_at, |it| *it == now.state)
                            }
                        }
                } else {
                    activity.has_seen(input, used, &now, context.has_just_ended)
                };
                entry.state = is_seen.then_some(now.state);
            }
            inputs.push(entry);
        }
        Self {
            session: root.spec.id,
            ended_at: root.progress.ended_at,
            prompts: BTreeMap::new(),
            inputs,
            commands: activity.commands,
            writes: activity.writes,
        }
    }

    pub(super) fn own_files_are_unchanged(&self, files: &Files, item: &Value) -> bool {
        let own: Vec<_> = self.inputs.iter().filter(|entry| entry.is_own).collect();
        let is_new = |name: String| {
            files.root.join(&name).is_file()
                && !own.iter().any(|entry| entry.input == Input::Path(name.clone()))
        };
        own.iter().all(|entry| entry.is_unchanged(files))
            && !paths_named_by(files, item).into_iter().any(is_new)
    }

    pub(super) fn other_inputs_are_unchanged(&self, files: &Files) -> bool {
        self.inputs.iter().filter(|entry| !entry.is_own).all(|entry| entry.is_unchanged(files))
    }

    pub(super) fn own_files(&self) -> impl Iterator<Item = &str> {
        self.inputs.iter().filter(|entry| entry.is_own).filter_map(Entry::path)
    }

    pub(super) fn written_files(&self) -> impl Iterator<Item = &str> {
        self.inputs.iter().filter(|entry| entry.is_written).filter_map(Entry::path)
    }
}

impl Entry {
    fn path(&self) -> Option<&str> {
        match &self.input {
            Input::Path(name) => Some(name),
            _ => None,
        }
    }

    fn is_unchanged(&self, files: &Files) -> bool {
        self.state.is_some() && files.observe(&self.input).map(|now| now.state) == self.state
    }
}
