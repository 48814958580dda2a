//! The secret files that agents made themselves, which stay open to them.
//!
//! The user may create such a file during a command, or fill in real keys later, so timing proves nothing. A file
//! counts as an agent's only while every word in it is one that the agent wrote or could read.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::names;

const MAX_COMMANDS: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct Authored {
    /// The content of each file when it was last known to be an agent's.
    contents: Mutex<HashMap<PathBuf, String>>,
    /// The latest commands that may have written a `.env` file.
    commands: Mutex<VecDeque<String>>,
}

impl Authored {
    /// Records what a file tool wrote, if a scan could take it for a secret.
    pub(crate) fn record_write(&self, path: &Path, content: &[u8]) {
        if content.len() as u64 >= names::MAX_SNIFFED_BYTES {
            return;
        }
        let content = String::from_utf8_lossy(content);
        if names::secret_at(path).is_some() || (content.contains("PRIVATE KEY") && names::is_key_at(path)) {
            self.contents.lock().insert(path.into(), content.into());
        }
    }

    /// Records a command. Call this after the scan for it, so that the secrets which exist by then stay hidden.
    pub(crate) fn record_command(&self, command: &str) {
        if command.contains(".env") {
            let mut commands = self.commands.lock();
            commands.truncate(MAX_COMMANDS - 1);
            commands.push_front(command.replace("\\n", " "));
        }
    }

    pub(crate) fn paths(&self) -> Vec<PathBuf> {
        let mut contents = self.contents.lock();
        contents.retain(|path, _| path.exists());
        let mut paths: Vec<_> = contents.keys().cloned().collect();
        paths.sort();
        paths
    }

    /// Whether this file, which no earlier scan has hidden, holds nothing that is new to agents. This does blocking I/O.
    pub(super) fn includes(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let mut sources: Vec<_> =
            self.commands.lock().iter().filter(|it| it.contains(&*name)).cloned().collect();
        if !sources.is_empty() {
            sources.extend(examples_beside(path));
        }
        sources.extend(self.contents.lock().get(path).cloned());
        if sources.is_empty() {
            return false;
        }
        let Some(content) = whole_text(path) else { return false };
        let known: HashSet<_> = sources.iter().flat_map(|source| words(source)).collect();
        let is_authored = words(&content).all(|word| known.contains(word));
        if is_authored {
            self.contents.lock().insert(path.into(), content);
        }
        is_authored
    }
}

/// The content of the example `.env` files in the same directory. A link could lead to a secret, so none is followed.
fn examples_beside(path: &Path) -> Vec<String> {
    let entries = path.parent().and_then(|parent| fs::read_dir(parent).ok()).into_iter().flatten().flatten();
    let examples = entries.filter(|entry| {
        let name = entry.file_name().to_string_lossy().to_ascii_lowercase();
        name.contains("env") && names::is_example(&name) && entry.file_type().is_ok_and(|kind| kind.is_file())
    });
    examples.filter_map(|entry| whole_text(&entry.path())).collect()
}

fn whole_text(path: &Path) -> Option<String> {
    let content = names::read_start(path).filter(|it| (it.len() as u64) < names::MAX_SNIFFED_BYTES)?;
    String::from_utf8(content).ok()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_ascii() && !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty())
}
