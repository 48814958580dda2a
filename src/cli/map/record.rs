//! What one item's result depends on, and the state of each such input when the item ended.

use std::collections::BTreeMap;

use broodline::{Row, SessionId, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::activity::{Activity, Logs, Period, strings_in};
use super::inputs::{Files, Input};

/// An item with more inputs or commands than this is never reused, since its record would not fit in a note.
const MAX_ENTRIES: usize = 10_000;
const MAX_PATH_BYTES: usize = 4_096;

/// Its JSON is stored.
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
}

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    input: Input,
    /// `None` if it had already changed since the item used it, or cannot be observed.
    state: Option<String>,
    role: Role,
}

#[derive(PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Role {
    /// The item itself names this file.
    Own,
    Written,
    Read,
}

/// What is known of when and where a tree ran.
#[derive(Clone, Copy)]
pub(super) struct Circumstances {
    pub(super) has_just_ended: bool,
    /// Its tools worked on another host's files.
    pub(super) is_remote: bool,
}

/// The names of the paths that an item may stand for: its line, or the fields of its row.
pub(super) fn paths_named_by(files: &Files, item: &Value) -> Vec<String> {
    let could_be_path = |text: &&str| (1..=MAX_PATH_BYTES).contains(&text.len()) && !text.contains('\n');
    strings_in(item).into_iter().filter(could_be_path).map(|text| files.name_of(text)).collect()
}

/// All but [`files_of_batch`](Self::files_of_batch) block.
impl Record {
    /// It has no prompts yet. It may be taken long after the end, since an input that has changed meanwhile is marked so.
    pub(super) fn take(files: &Files, root: &Row, logs: &Logs, item: &Value, how: Circumstances) -> Self {
        let mut activity = Activity::of(files, logs);
        if how.is_remote && !(activity.uses.is_empty() && activity.commands.is_empty()) {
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
        if activity.uses.len() + activity.commands.len() > MAX_ENTRIES {
            activity.uses.retain(|input, _| own.contains(input));
            activity.commands.clear();
            activity.note_use(Input::Untraceable, root.spec.created_at);
        }
        let mut inputs = Vec::new();
        for (input, used) in &activity.uses {
            let now = files.observe(input);
            let role = if own.contains(input) {
                Role::Own
            } else if now.as_ref().is_some_and(|now| activity.has_written(used, now)) {
                Role::Written
            } else {
                Role::Read
            };
            let seen = now.filter(|now| activity.has_seen(input, used, now, how.has_just_ended));
            inputs.push(Entry { input: input.clone(), state: seen.map(|now| now.state), role });
        }
        Self {
            session: root.spec.id,
            ended_at: root.progress.ended_at,
            prompts: BTreeMap::new(),
            inputs,
            commands: activity.commands,
        }
    }

    pub(super) fn own_files_are_unchanged(&self, files: &Files, item: &Value) -> bool {
        let own: Vec<_> = self.inputs.iter().filter(|entry| entry.role == Role::Own).collect();
        let is_new = |name: String| {
            files.root.join(&name).is_file()
                && !own.iter().any(|entry| entry.input == Input::Path(name.clone()))
        };
        own.iter().all(|entry| entry.is_unchanged(files))
            && !paths_named_by(files, item).into_iter().any(is_new)
    }

    pub(super) fn other_inputs_are_unchanged(&self, files: &Files) -> bool {
        self.inputs.iter().filter(|entry| entry.role != Role::Own).all(|entry| entry.is_unchanged(files))
    }

    /// The names of the item's own files and of those that it wrote.
    pub(super) fn files_of_batch(&self) -> impl Iterator<Item = &str> {
        self.inputs.iter().filter(|entry| entry.role != Role::Read).filter_map(|entry| match &entry.input {
            Input::Path(name) => Some(name.as_str()),
            _ => None,
        })
    }
}

impl Entry {
    fn is_unchanged(&self, files: &Files) -> bool {
        self.state.is_some() && files.observe(&self.input).map(|now| now.state) == self.state
    }
}
