//! Formats a command's result, and adds a hint if the sandbox caused its failure.
//!
//! The sandbox denies access through ordinary errors. Their text only suggests a cause, which is then checked against
//! what the command could reach.

use std::path::PathBuf;

use crate::sandbox::{ExitReason, FileError, Invocation, Obstacle, Process, View};
use crate::tools::workspace::Workspace;
use crate::{BoxError, ToolContext};

const FILE_ERRORS: [(&str, FileError); 8] = [
    ("required file not found", FileError::InterpreterNotFound),
    ("read-only file system", FileError::ReadOnly),
    ("permission denied", FileError::Denied),
    ("resource busy", FileError::Busy),
    ("directory nonexistent", FileError::DirNotFound),
    ("cannot create", FileError::DirNotFound),
    ("cannot touch", FileError::DirNotFound),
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
pub(super) struct DenialHints {
    view: Option<View>,
    /// The command's text, in lower case.
    command: String,
    dir: PathBuf,
    has_network: bool,
    /// The memory limit in bytes. Zero means no limit.
    memory: u64,
    is_in_container: bool,
    /// Whether another command of the session was running in the background, perhaps as a server.
    pub(super) has_background_command: bool,
    remedies: Remedies,
    /// What the command's worktree lacks of its environment.
    gaps: Vec<String>,
}

/// How to raise each limit. Each is a sentence without its full stop.
#[derive(Clone, Copy, Debug)]
pub(super) struct Remedies {
    pub(super) time: &'static str,
    pub(super) memory: &'static str,
    pub(super) network: &'static str,
}

impl Remedies {
    /// The remedies for a command that cannot ask for more itself.
    pub(super) fn in_config(cx: &ToolContext) -> Self {
        let (time, memory) = if cx.is_check() {
            ("The user can raise `[check] timeout`", "The user can raise `[check] memory`")
        } else {
            ("The user can raise `[exec] timeout`", "The user can raise `[sandbox] memory`")
        };
        Self { time, memory, network: "The user can lift that by `[sandbox] network`" }
    }
}

impl DenialHints {
    pub(super) fn new(workspace: &Workspace, invocation: &Invocation, remedies: Remedies) -> Self {
        let sandbox = &workspace.sandbox;
        Self {
            view: None,
            command: invocation.argv.last().map(|word| word.to_lowercase()).unwrap_or_default(),
            dir: invocation.dir.clone(),
            has_network: invocation.has_network,
            memory: if sandbox.name().is_some() { invocation.quota.memory } else { 0 },
            is_in_container: sandbox.is_local() && !sandbox.uses_host_programs(),
            has_background_command: false,
            remedies,
            gaps: Vec::new(),
        }
    }

    /// Adds what the command can reach, which is known once it has started.
    pub(super) fn for_process(self, process: &Process) -> Self {
        let gaps = process.environment.iter().flat_map(|it| it.gaps.clone()).collect();
        Self { view: process.view.clone(), gaps, ..self }
    }

    pub(super) fn outcome(&self, output: String, exit_reason: ExitReason) -> Result<String, BoxError> {
        if !exit_reason.is_success() {
            return Err(self.report(&output, exit_reason).into());
        }
        Ok(if output.is_empty() { "[No output.]".into() } else { output })
    }

    pub(super) fn report(&self, output: &str, exit_reason: ExitReason) -> String {
        let gaps = self.gaps.iter().filter(|_| !exit_reason.is_success()).cloned();
        let hints: String =
            self.hint(output, exit_reason).into_iter().chain(gaps).map(|it| format!(" {it}.")).collect();
        with_status(output, format!("{exit_reason}.{hints}"))
    }

    fn hint(&self, output: &str, exit_reason: ExitReason) -> Option<String> {
        let status = match exit_reason {
            ExitReason::TimedOut(_) => return Some(self.remedies.time.into()),
            ExitReason::Exited(status) if !status.success() => status,
            ExitReason::Exited(_) | ExitReason::Stopped => return None,
        };
        let output_text = output.to_lowercase();
        let was_killed = self.is_in_container && status.code() == Some(KILLED);
        if self.memory > 0 && (was_killed || self.reports(&output_text, &NO_MEMORY)) {
            return Some(format!("The sandbox allows {} MiB. {}", self.memory >> 20, self.remedies.memory));
        }
        let view = self.view.as_ref()?;
        if !self.has_network && self.needed_network(view, &output_text) {
            return Some(format!("The sandbox has no network. {}", self.remedies.network));
        }
        let has_own_loopback = !self.has_network && view.has_namespaces && !view.shares_loopback;
        if has_own_loopback && self.has_background_command && self.reports(&output_text, &NO_LISTENER) {
            return Some(OWN_LOOPBACK.into());
        }
        if !view.has_namespaces
            && output_text.contains("semlock")
            && output_text.contains("permission denied")
        {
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
            Obstacle::InOrigin => format!("{path} is in another checkout; use your worktree's own file"),
            Obstacle::NotInWorktree => format!(
                "Only the main checkout has {path}. If git ignores it, build it here, or the user can name it in `.worktreeinclude`"
            ),
            Obstacle::Overlay => format!("In a worktree {path} can be emptied, but not removed"),
        })
    }

    /// Whether the output has one of these phrases. One that is in the command itself, as in a search, does not count.
    fn reports(&self, output_text: &str, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| output_text.contains(phrase) && !self.command.contains(phrase))
    }

    fn needed_network(&self, view: &View, output_text: &str) -> bool {
        if self.reports(output_text, &NO_ROUTE) {
            return true;
        }
        if !view.has_namespaces {
            let is_about_socket = SOCKET_CALLS.iter().any(|call| output_text.contains(call));
            return self.reports(output_text, &NO_LISTENER)
                || (is_about_socket && self.reports(output_text, &["not permitted"]));
        }
        // The command has its own loopback, so the sandbox is the cause only if the server listens on the host's.
        self.reports(output_text, &NO_LISTENER) && {
            let listening = listening_ports();
            named_ports(output_text).chain(named_ports(&self.command)).any(|port| listening.contains(&port))
        }
    }

    /// Finds the last path in the output for which the sandbox would cause the reported error.
    fn refused_file(&self, view: &View, output: &str) -> Option<(PathBuf, Obstacle)> {
        let lines: Vec<_> = output.lines().collect();
        let mut suspects = Vec::new();
        for (number, line) in lines.iter().enumerate().rev() {
            let output_text = line.to_lowercase();
            let Some((_, error)) = FILE_ERRORS.iter().find(|(words, _)| output_text.contains(words)) else {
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
            .find_map(|(word, error)| view.obstacle(&self.dir.join(word), error))
    }
}

/// Puts a line in brackets below a command's output.
pub(super) fn with_status(output: &str, status: String) -> String {
    format!("{}\n[{status}]", output.trim_end()).trim_start_matches('\n').into()
}

/// Returns the possible paths in a line of the form `program: message`, quoted ones first.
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
