//! A command's result, with a hint where the sandbox made it fail.
//!
//! The sandbox refuses by ordinary errors. Their words only suggest a cause, which is then checked against what this
//! command could reach.

use std::path::PathBuf;

use crate::sandbox::{Ending, FileError, Invocation, Obstacle, Process, View};
use crate::tools::Workspace;
use crate::{BoxError, ToolContext};

const FILE_ERRORS: [(&str, FileError); 8] = [
    ("required file not found", FileError::InterpreterNotFound),
    ("read-only file system", FileError::ReadOnly),
    ("permission denied", FileError::Denied),
    ("resource busy", FileError::Busy),
    ("directory nonexistent", FileError::FolderNotFound),
    ("cannot create", FileError::FolderNotFound),
    ("cannot touch", FileError::FolderNotFound),
    ("no such file", FileError::NotFound),
];
/// Some programs name the file this many lines before the cause.
const LINES_OF_CONTEXT: usize = 3;
/// Each path costs a few system calls, so no more than this many are checked.
const MAX_PATHS: usize = 500;

const NO_ROUTE: [&str; 7] = [
    "resolve host",
    "name resolution",
    "eai_again",
    "network is unreachable",
    "enetunreach",
    "failed to lookup address",
    "temporary failure resolving",
];
const NO_LISTENER: [&str; 4] =
    ["connection refused", "econnrefused", "failed to connect", "couldn't connect"];
const OWN_LOOPBACK: &str = "In this sandbox each command has its own loopback, so none can reach a server in the \
    background. Start the server and its client in one command";
const SOCKET_CALLS: [&str; 4] = ["socket", "connect", "listen", "bind"];
const NO_MEMORY: [&str; 12] = [
    "memoryerror",
    "out of memory",
    "cannot allocate memory",
    "memory allocation of",
    "allocation failed",
    "failed to allocate",
    "unable to allocate",
    "memory exhausted",
    "bad_alloc",
    "can't start new thread",
    "failed to spawn thread",
    "pthread_create",
];
/// What a shell reports for a process that got SIGKILL, which is how a container enforces its memory.
const KILLED: i32 = 128 + 9;

#[derive(Clone, Debug)]
pub(in crate::tools) struct Hints {
    view: Option<View>,
    /// In lower case.
    command: String,
    folder: PathBuf,
    has_network: bool,
    /// Zero is no limit.
    memory: u64,
    is_in_container: bool,
    /// Whether another command of the session was running in the background, perhaps as a server.
    pub(super) has_background_command: bool,
    remedies: Remedies,
}

/// How to get more of what ran out, each as a sentence without its full stop.
#[derive(Clone, Copy, Debug)]
pub(in crate::tools) struct Remedies {
    pub(in crate::tools) time: &'static str,
    pub(in crate::tools) memory: &'static str,
    pub(in crate::tools) network: &'static str,
}

impl Remedies {
    /// For a command that cannot ask for more itself.
    pub(in crate::tools) fn in_config(cx: &ToolContext) -> Self {
        let network = "The user can lift that by `[sandbox] network`";
        if cx.is_check() {
            Self {
                time: "The user can raise `[check] timeout`",
                memory: "The user can raise `[check] memory`",
                network,
            }
        } else {
            Self {
                time: "The user can raise `[exec] timeout`",
                memory: "The user can raise `[sandbox] memory`",
                network,
            }
        }
    }
}

impl Hints {
    pub(in crate::tools) fn new(workspace: &Workspace, job: &Invocation, remedies: Remedies) -> Self {
        let sandbox = &workspace.sandbox;
        Self {
            view: None,
            command: job.words.last().map(|word| word.to_lowercase()).unwrap_or_default(),
            folder: job.folder.clone(),
            has_network: job.has_network,
            memory: if sandbox.name().is_some() { job.quota.memory } else { 0 },
            is_in_container: sandbox.is_local() && !sandbox.uses_host_programs(),
            has_background_command: false,
            remedies,
        }
    }

    /// Adds what the command can reach, which is known once it has started.
    pub(in crate::tools) fn for_process(self, process: &Process) -> Self {
        Self { view: process.view.clone(), ..self }
    }

    pub(in crate::tools) fn verdict(&self, output: String, ending: Ending) -> Result<String, BoxError> {
        match ending.is_success() {
            true if output.is_empty() => Ok("[No output.]".into()),
            true => Ok(output),
            false => Err(self.report(&output, ending).into()),
        }
    }

    pub(super) fn report(&self, output: &str, ending: Ending) -> String {
        let hint = self.hint(output, ending).map(|hint| format!(" {hint}."));
        format!("{}\n[{ending}.{}]", output.trim_end(), hint.unwrap_or_default())
            .trim_start_matches('\n')
            .into()
    }

    fn hint(&self, output: &str, ending: Ending) -> Option<String> {
        let status = match ending {
            Ending::TimedOut(_) => return Some(self.remedies.time.into()),
            Ending::Exited(status) if !status.success() => status,
            Ending::Exited(_) | Ending::Stopped => return None,
        };
        let said = output.to_lowercase();
        let was_killed = self.is_in_container && status.code() == Some(KILLED);
        if self.memory > 0 && (was_killed || self.reports(&said, &NO_MEMORY)) {
            return Some(format!("The sandbox allows {} MiB. {}", self.memory >> 20, self.remedies.memory));
        }
        let view = self.view.as_ref()?;
        if !self.has_network && self.needed_network(view, &said) {
            return Some(format!("The sandbox has no network. {}", self.remedies.network));
        }
        let has_own_loopback = !self.has_network && view.has_namespaces && !view.shares_loopback;
        if has_own_loopback && self.has_background_command && self.reports(&said, &NO_LISTENER) {
            return Some(OWN_LOOPBACK.into());
        }
        if !view.has_namespaces && said.contains("semlock") && said.contains("permission denied") {
            return Some("The user can open shared memory by `[sandbox] write = [\"/dev/shm\"]`".into());
        }
        let (path, obstacle) = self.refused_file(view, output)?;
        let path = path.display();
        Some(match obstacle {
            Obstacle::OutOfReach => {
                format!(
                    "{path} is outside the sandbox; the user can open more by `[sandbox] read` and `write`"
                )
            }
            Obstacle::Hidden => {
                format!(
                    "The sandbox hides {path}; the user can open a secret by naming it in `[sandbox] read`"
                )
            }
            Obstacle::ReadOnly => {
                format!("The sandbox keeps {path} read-only; the user can open it by `[sandbox] write`")
            }
            Obstacle::Pinned => format!("The sandbox keeps {path} in place, since it holds a guarded file"),
        })
    }

    /// Words that the command itself holds, as when it searches for them, are no evidence.
    fn reports(&self, said: &str, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| said.contains(phrase) && !self.command.contains(phrase))
    }

    fn needed_network(&self, view: &View, said: &str) -> bool {
        if self.reports(said, &NO_ROUTE) {
            return true;
        }
        if !view.has_namespaces {
            let is_about_socket = SOCKET_CALLS.iter().any(|call| said.contains(call));
            return self.reports(said, &NO_LISTENER)
                || (is_about_socket && self.reports(said, &["not permitted"]));
        }
        // It has a loopback of its own, so a refusal is the sandbox's only if the server runs on the machine's.
        self.reports(said, &NO_LISTENER) && {
            let listening = listening_ports();
            named_ports(said).chain(named_ports(&self.command)).any(|port| listening.contains(&port))
        }
    }

    /// The last path in the output that the sandbox refuses in the way that the output says.
    fn refused_file(&self, view: &View, output: &str) -> Option<(PathBuf, Obstacle)> {
        let lines: Vec<_> = output.lines().collect();
        let mut suspects = Vec::new();
        for (number, line) in lines.iter().enumerate().rev() {
            let said = line.to_lowercase();
            let Some((_, error)) = FILE_ERRORS.iter().find(|(words, _)| said.contains(words)) else {
                continue;
            };
            suspects.extend(words_of(line).map(|word| (word, *error)));
            if !line.contains('/') {
                let before = lines[number.saturating_sub(LINES_OF_CONTEXT)..number].iter().rev();
                // A traceback names the files of the program, and not the one that it failed on.
                let before = before.filter(|line| line.contains("failed to")).flat_map(|line| words_of(line));
                suspects.extend(before.map(|word| (word, *error)));
            }
        }
        suspects
            .into_iter()
            .take(MAX_PATHS)
            .find_map(|(word, error)| view.obstacle(&self.folder.join(word), error))
    }
}

/// What could be a path in a line of the form `program: message`, quoted parts first.
fn words_of(line: &str) -> impl Iterator<Item = &str> {
    const QUOTES: [char; 5] = ['\'', '"', '`', '‘', '’'];
    let message = match line.split_once(": ") {
        Some((program, rest)) if !program.contains(' ') && rest.contains(": ") => rest,
        _ => line,
    };
    let quoted = message.split(QUOTES).skip(1).step_by(2);
    let bare = message.split(|c: char| c.is_whitespace() || QUOTES.contains(&c) || ":,()[]".contains(c));
    quoted.chain(bare).filter(|word| !word.is_empty())
}

/// The numbers in a text that could be ports, and are not those of lines or errors.
fn named_ports(text: &str) -> impl Iterator<Item = u16> {
    let words = || text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let numbers =
        words().zip(words().skip(1)).filter(|(before, _)| !["line", "errno", "error"].contains(before));
    numbers.filter_map(|(_, word)| word.parse().ok())
}

/// The TCP ports on which something listens on this machine.
fn listening_ports() -> Vec<u16> {
    const LISTENING: &str = "0A";
    let tables =
        ["/proc/net/tcp", "/proc/net/tcp6"].map(|path| std::fs::read_to_string(path).unwrap_or_default());
    let port = |row: &str| match row.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, LISTENING, ..] => u16::from_str_radix(local.rsplit_once(':')?.1, 16).ok(),
        _ => None,
    };
    tables.iter().flat_map(|table| table.lines()).filter_map(port).collect()
}
