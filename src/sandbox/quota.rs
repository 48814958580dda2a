//! The resource and network limits of sandboxed commands.

use std::time::Duration;

/// The resource limits of one sandboxed command.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[doc(alias = "limits")]
pub struct Quota {
    /// The time limit, unless the call asks for more.
    pub timeout: Duration,
    /// The memory limit in bytes, for a whole container or else for each process. Zero means no limit.
    pub memory: u64,
    /// The CPU limit in cores, which only a container enforces. Zero means no limit.
    pub cpus: f64,
}

impl Quota {
    /// The default for a command: 30 s, 512 MiB and half a core.
    pub const COMMAND: Self = Self { timeout: Duration::from_secs(30), memory: 512 << 20, cpus: 0.5 };
    /// The default for a check, which is enough for a test suite: 30 minutes, 4 GiB and every core.
    pub const CHECK: Self = Self { timeout: Duration::from_secs(30 * 60), memory: 4 << 30, cpus: 0.0 };
}

/// Which sessions' sandboxed commands have network access.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Network {
    /// No session has access.
    None,
    /// Only root sessions have access.
    #[default]
    Root,
    /// Subagents have access too.
    All,
}
