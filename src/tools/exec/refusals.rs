//! A command's result. The sandbox refuses by ordinary errors, so those are told apart by their words, and given the
//! setting that would lift them.

use crate::sandbox::{Ending, Invocation};
use crate::tools::Workspace;
use crate::{BoxError, ToolContext};

const OF_FILES: [&str; 5] =
    ["read-only file system", "permission denied", "no such file", "directory nonexistent", "resource busy"];
const OF_NETWORK: [&str; 9] = [
    "resolve host",
    "name resolution",
    "eai_again",
    "unreachable",
    "connection refused",
    "econnrefused",
    "failed to connect",
    "couldn't connect",
    "not permitted",
];
const OF_GIT: [&str; 5] =
    ["write config file", "lock config file", ".git/config", ".git/hooks", ".git/worktrees"];
const OF_MEMORY: [&str; 10] = [
    "start new thread",
    "spawn thread",
    "pthread_create",
    "memoryerror",
    "out of memory",
    "allocat",
    "memory exhausted",
    "bad_alloc",
    "status: 137",
    "sigkill",
];

#[derive(Clone, Debug)]
pub(in crate::tools) struct Hints {
    is_confined: bool,
    has_network: bool,
    memory: u64,
    more_time: &'static str,
    /// Where its quota is set.
    table: &'static str,
}

impl Hints {
    pub(in crate::tools) fn new(
        workspace: &Workspace,
        job: &Invocation,
        more_time: &'static str,
        cx: &ToolContext,
    ) -> Self {
        let is_sandboxed = workspace.sandbox.name().is_some();
        Self {
            is_confined: is_sandboxed && workspace.sandbox.is_local(),
            has_network: job.has_network,
            memory: if is_sandboxed { job.quota.memory } else { 0 },
            more_time,
            table: if cx.is_check() { "check" } else { "sandbox" },
        }
    }

    pub(in crate::tools) fn verdict(&self, output: String, ending: Ending) -> Result<String, BoxError> {
        match ending.is_success() {
            true if output.is_empty() => Ok("[No output.]".into()),
            true => Ok(output),
            false => Err(self.report(&output, ending).into()),
        }
    }

    pub(super) fn report(&self, output: &str, ending: Ending) -> String {
        let hint =
            self.hint(&format!("{output}{ending}").to_lowercase(), ending).map(|hint| format!(" {hint}."));
        format!("{}\n[{ending}.{}]", output.trim_end(), hint.unwrap_or_default())
            .trim_start_matches('\n')
            .into()
    }

    fn hint(&self, said: &str, ending: Ending) -> Option<String> {
        let (mentions, table) = (|words: &[&str]| words.iter().any(|word| said.contains(word)), self.table);
        Some(match ending {
            Ending::TimedOut(_) => self.more_time.into(),
            _ if ending.is_success() || matches!(ending, Ending::Stopped) => return None,
            _ if self.memory > 0 && mentions(&OF_MEMORY) => {
                format!("The sandbox allows {} MiB; the user can raise `[{table}] memory`", self.memory >> 20)
            }
            _ if self.is_confined && !self.has_network && mentions(&OF_NETWORK) => {
                "The sandbox has no network; the user can lift that by `[sandbox] network`".into()
            }
            _ if self.is_confined && mentions(&OF_GIT) => {
                "The sandbox guards `.git/config`, `.git/hooks` and `.git/worktrees`; the user can open one by `[sandbox] write`".into()
            }
            _ if self.is_confined && mentions(&["semlock", "/dev/shm"]) => {
                "The user can open shared memory by `[sandbox] write = [\"/dev/shm\"]`".into()
            }
            _ if self.is_confined && mentions(&OF_FILES) => {
                "The sandbox writes only to the workspace and $TMPDIR, and hides the user's other files; the user can \
                 open more by `[sandbox] read` and `write`"
                    .into()
            }
            _ => return None,
        })
    }
}
