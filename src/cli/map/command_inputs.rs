//! The files, folders and globs that a command line names.
//!
//! This guesses, and errs towards too many: a word that is taken for a file by mistake can only cause an item to run again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::inputs::{Files, Input};

const MAX_PATH_BYTES: usize = 1_024;
/// These do not read the files in a folder that they are given.
const SHALLOW: [&str; 9] = ["[", "cd", "cp", "echo", "ls", "mkdir", "mv", "printf", "test"];
/// These read all the files of the current folder, unless they are given a path.
const SEARCHERS: [&str; 4] = ["ack", "ag", "rg", "ugrep"];
/// To these, `.` means all the files of the current folder. To others, such as `jq`, it may mean anything.
const RECURSIVE: [&str; 7] = ["diff", "egrep", "fgrep", "find", "grep", "tar", "zip"];

/// The inputs of a shell command that starts in this folder of the workspace.
pub(super) fn of_command(files: &Files, folder: &str, command: &str) -> BTreeSet<Input> {
    let command = command.replace("\\\n", " ").replace('\n', "\n; ");
    let words =
        shlex::split(&command).unwrap_or_else(|| command.split_whitespace().map(Into::into).collect());
    let mut inputs = BTreeSet::new();
    let mut folder = PathBuf::from(folder);
    let mut variables = BTreeMap::new();
    for simple in words.split_inclusive(|word| word.ends_with([';', '&', '|'])) {
        let words: Vec<_> = simple
            .iter()
            .map(|word| expand(word.trim_end_matches([';', '&', '|']), &variables))
            .filter(|word| !word.is_empty())
            .collect();
        for word in &words {
            inputs.extend(files_named(files, &folder, word));
            if let Some((name, value)) = word.split_once('=') {
                variables.insert(name.to_owned(), value.to_owned());
            }
        }
        let mut words =
            words.iter().map(|word| word.trim_start_matches('(')).skip_while(|word| word.contains('='));
        let Some(program) = words.next() else { continue };
        let arguments: Vec<_> = words.collect();
        if let ("cd", [target]) = (program, arguments.as_slice()) {
            folder.push(target);
        }
        inputs.extend(collections_read(files, &folder, program, &arguments));
    }
    inputs
}

/// The files that a word names: as a whole, or within it, as in `--config=a.toml` or `open("a.txt")`.
pub(super) fn files_named(files: &Files, folder: &Path, word: &str) -> Vec<Input> {
    let fragments = word.split(|c: char| c.is_whitespace() || "\"'`;&|<>(){}[],=:@".contains(c));
    let mut names = Vec::new();
    for text in [word].into_iter().chain(word.split_once('=').map(|(_, value)| value)).chain(fragments) {
        if text.is_empty() || text.len() > MAX_PATH_BYTES {
            continue;
        }
        let name = files.name_of(if text.starts_with('~') { text.into() } else { folder.join(text) });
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

fn collections_read(files: &Files, folder: &Path, program: &str, arguments: &[&str]) -> Vec<Input> {
    let program = program.rsplit('/').next().unwrap_or(program);
    let is_recursive_flag = |word: &&str| {
        *word == "--recursive"
            || (word.starts_with('-') && !word.starts_with("--") && word.contains(['r', 'R']))
    };
    let is_searcher = SEARCHERS.contains(&program)
        || (program == "git" && arguments.contains(&"grep"))
        || (program.ends_with("grep") && arguments.iter().any(is_recursive_flag));
    let all_below =
        |name: &str| Input::Glob(Path::new(&globset::escape(name)).join("**").to_string_lossy().into());

    let mut inputs = Vec::new();
    let mut has_path = false;
    for word in arguments.iter().filter(|word| !word.starts_with('-') && word.len() <= MAX_PATH_BYTES) {
        let name = files.name_of(folder.join(word));
        let path = files.real_path(&name);
        has_path |= path.exists();
        if Path::new(&name).is_absolute() || (path.exists() && !path.starts_with(&files.root)) {
            continue;
        }
        if path.is_dir() {
            if program == "ls" {
                inputs.push(Input::Path(name));
            } else if is_searcher
                || RECURSIVE.contains(&program)
                || (path != files.root && !SHALLOW.contains(&program))
            {
                inputs.push(all_below(&name));
            }
        } else if word.contains(['*', '?'])
            && !word.contains(char::is_whitespace)
            && globset::Glob::new(&name).is_ok()
        {
            inputs.push(Input::Glob(name));
        }
    }
    let current = files.name_of(folder);
    if !has_path && !Path::new(&current).is_absolute() {
        if is_searcher {
            inputs.push(all_below(&current));
        } else if program == "ls" {
            inputs.push(Input::Path(current));
        }
    }
    if program == "git" {
        // This log grows with every commit, checkout and reset.
        let repository = files.root.ancestors().find(|folder| folder.join(".git").is_dir());
        inputs.extend(repository.map(|top| Input::Path(files.name_of(top.join(".git/logs/HEAD")))));
    }
    inputs
}

/// Fills in the variables that the command itself has set, as a `--check` does for its item.
fn expand(word: &str, variables: &BTreeMap<String, String>) -> String {
    let mut pieces = word.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) =
            piece.strip_prefix('{').and_then(|inner| inner.split_once('}')).unwrap_or_else(|| {
                piece.split_at(
                    piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len()),
                )
            });
        match variables.get(name).filter(|_| expanded.len() <= MAX_PATH_BYTES) {
            Some(value) if value.len() <= MAX_PATH_BYTES => expanded.extend([value.as_str(), rest]),
            _ => expanded.extend(["$", piece]),
        }
    }
    expanded
}
