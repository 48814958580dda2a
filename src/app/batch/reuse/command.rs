//! The files that a command line names, and those that it evidently writes.
//!
//! This guesses, and errs towards running an item again: too many files named, and too few written.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::files::{Files, Input};

const MAX_PATH_BYTES: usize = 1_024;
/// These change every file that they are given.
const WRITERS: [&str; 8] = ["dos2unix", "mv", "patch", "rm", "sponge", "tee", "touch", "truncate"];
/// With `-i`, these change the files that they are given.
const IN_PLACE_EDITORS: [&str; 6] = ["clang-format", "gsed", "perl", "ruby", "sed", "yq"];
/// A command with one of these words rewrites source files, which it need not name.
const FORMATTING_WORDS: [&str; 8] =
    ["--fix", "--in-place", "--write", "black", "fmt", "format", "isort", "rustfmt"];

#[derive(Default)]
pub(super) struct CommandFiles {
    pub(super) named: BTreeSet<Input>,
    pub(super) written: BTreeSet<Input>,
    pub(super) is_formatter: bool,
}

impl CommandFiles {
    pub(super) fn new(named: impl IntoIterator<Item = Input>, are_written: bool) -> Self {
        let named = BTreeSet::from_iter(named);
        let written = if are_written { named.clone() } else { BTreeSet::new() };
        Self { named, written, is_formatter: false }
    }
}

/// The files of a shell command that starts in this directory of the workspace.
pub(super) fn of_command(files: &Files, directory: &str, command: &str) -> CommandFiles {
    let command = command.replace("\\\n", " ").replace('\n', "\n; ");
    let words =
        shlex::split(&command).unwrap_or_else(|| command.split_whitespace().map(Into::into).collect());
    let mut found = CommandFiles::default();
    let mut directory = PathBuf::from(directory);
    let mut variables = BTreeMap::new();
    for simple in words.split_inclusive(|word| word.ends_with([';', '&', '|'])) {
        let words: Vec<_> = simple
            .iter()
            .map(|word| expand(word.trim_end_matches([';', '&', '|']).trim_start_matches('('), &variables))
            .filter(|word| !word.is_empty())
            .collect();
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        for word in &words {
            found.named.extend(files_named(files, &directory, word));
            if let Some((name, value)) = word.split_once('=') {
                variables.insert(name.to_owned(), value.to_owned());
            }
        }
        let targets = targets(&words).into_iter();
        found.written.extend(targets.map(|target| Input::Path(files.name_of(directory.join(target)))));
        found.is_formatter |= words.iter().any(|word| FORMATTING_WORDS.contains(word))
            && !words.iter().any(|word| ["--check", "--diff"].contains(word));
        if let ["cd", target] = words.as_slice() {
            directory.push(target);
        }
    }
    // This is a script within the command line that writes files.
    if [".write(", ".write_text(", "writeFile"].iter().any(|call| command.contains(call)) {
        found.written.extend(found.named.clone());
    }
    found
}

/// The words of a simple command that stand for files which it writes.
fn targets<'a>(words: &[&'a str]) -> Vec<&'a str> {
    let Some((program, arguments)) = words.split_first() else { return Vec::new() };
    let program = program.rsplit('/').next().unwrap_or(program);
    let has_in_place_flag =
        arguments.iter().any(|word| word.starts_with('-') && !word.starts_with("--") && word.contains('i'));
    if WRITERS.contains(&program)
        || (IN_PLACE_EDITORS.contains(&program) && has_in_place_flag)
        || (program.ends_with("fmt") && arguments.contains(&"-w"))
    {
        return arguments.to_vec();
    }
    let mut targets: Vec<_> = words.iter().filter_map(|word| Some(word.rsplit_once('>')?.1)).collect();
    let precedes_target = |word: &str| word.ends_with('>') || ["-o", "--output"].contains(&word);
    targets.extend(words.windows(2).filter(|pair| precedes_target(pair[0])).map(|pair| pair[1]));
    if program == "cp" {
        targets.extend(arguments.last());
    }
    targets
}

/// The files that a word names: as a whole, or within it, as in `--config=a.toml` or `open("a.txt")`.
pub(super) fn files_named(files: &Files, directory: &Path, word: &str) -> Vec<Input> {
    let fragments = word.split(|c: char| c.is_whitespace() || "\"'`;&|<>(){}[],=:@".contains(c));
    let mut names = Vec::new();
    for text in [word].into_iter().chain(word.split_once('=').map(|(_, value)| value)).chain(fragments) {
        if text.is_empty() || text.len() > MAX_PATH_BYTES {
            continue;
        }
        let name = files.name_of(if text.starts_with('~') { text.into() } else { directory.join(text) });
        let path = files.root.join(&name);
        // A file that is missing matters too, as when `test -s out/a` fails.
        let looks_like_path = text == word
            && text.contains(['/', '.'])
            && text.chars().all(|c| c.is_alphanumeric() || "/._- ".contains(c));
        if path.is_file() || (looks_like_path && !path.exists()) {
            names.push(Input::Path(name));
        }
    }
    names
}

/// Fills in the variables that the command itself has set, as a `--check` does for its item.
fn expand(word: &str, variables: &BTreeMap<String, String>) -> String {
    let mut pieces = word.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end = piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len());
        let braced = piece.strip_prefix('{').and_then(|inner| inner.split_once('}'));
        let (name, rest) = braced.unwrap_or(piece.split_at(end));
        match variables.get(name).filter(|_| expanded.len() <= MAX_PATH_BYTES) {
            Some(value) if value.len() <= MAX_PATH_BYTES => expanded.extend([value.as_str(), rest]),
            _ => expanded.extend(["$", piece]),
        }
    }
    expanded
}
