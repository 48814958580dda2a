//! What the system prompt tells a model about its shell and its sandbox.

use std::time::Duration;

use super::Workspace;
use crate::Spec;
use crate::sandbox::{Network, has_bash};

impl Workspace {
    /// States the shell and what the sandbox allows, one sentence a line.
    ///
    /// The text is the same for every session of a tree and names no temporary path, so a prompt that holds it can be
    /// cached.
    #[cfg_attr(not(feature = "context"), allow(dead_code))]
    pub(crate) fn sandbox_facts(&self, session: &Spec) -> String {
        let mut facts = vec![format!("Commands run in {}, with no terminal.", self.shell_name())];
        if self.sandbox.name().is_none() {
            facts.push(format!("They have no sandbox, and may run for {}.", seconds(self.max_timeout)));
        } else {
            if self.sandbox.is_local() {
                facts.push(self.write_access());
                facts.push(self.network_access(session).into());
                if self.sandbox.name() == Some("bubblewrap") && self.sandbox.network != Network::All {
                    facts.push(
                        "Without it each has its own loopback, so start a server and its client in one."
                            .into(),
                    );
                }
            } else {
                facts.push("They run on another host.".into());
            }
            facts.push(self.limits());
        }
        if self.sandbox.is_local() {
            facts.push("Secrets, such as untracked .env files and private keys, are hidden from you.".into());
        }
        facts.join("\n")
    }

    fn shell_name(&self) -> &'static str {
        if !self.sandbox.uses_host_programs() {
            "bash if it is installed, else POSIX sh"
        } else if has_bash() {
            "bash"
        } else {
            "POSIX sh"
        }
    }

    fn write_access(&self) -> String {
        let opened: String = self.sandbox.writable.iter().map(|path| format!(", {path:?}")).collect();
        format!("A sandbox lets them write only to the workspace{opened} and $TMPDIR.")
    }

    fn network_access(&self, session: &Spec) -> &'static str {
        match self.sandbox.network {
            Network::All => "They have network access.",
            Network::Root if !session.settings.contains_key(Self::UNTRUSTED_INPUT) => {
                "The main agent's have network access; a subagent's need the user's approval for it (`network`)."
            }
            Network::Root | Network::None => "They need the user's approval for network access (`network`).",
        }
    }

    fn limits(&self) -> String {
        let quota = self.sandbox.quota;
        let time = seconds(quota.timeout.min(self.max_timeout));
        let max_time = seconds(self.max_timeout);
        if quota.memory == 0 {
            return format!("Each gets {time}; a call can ask for up to {max_time} (`timeout`).");
        }
        let memory = mebibytes(quota.memory);
        let max_memory = mebibytes(self.memory_cap());
        format!(
            "Each gets {time} and {memory}; a call can ask for up to {max_time} (`timeout`) and {max_memory} (`memoryMb`)."
        )
    }
}

fn seconds(time: Duration) -> String {
    if time == Duration::MAX { "unlimited time".into() } else { format!("{} s", time.as_secs_f64()) }
}

fn mebibytes(bytes: u64) -> String {
    if bytes == u64::MAX { "unlimited memory".into() } else { format!("{} MiB", bytes >> 20) }
}
