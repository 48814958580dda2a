use std::time::Duration;

/// What one sandboxed command may use.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Quota {
    /// Its time, unless the call asks for more.
    pub timeout: Duration,
    /// In bytes: for a container in all, and elsewhere for each process. Zero is no limit.
    pub memory: u64,
    /// In cores, which only a container can be held to. Zero is no limit.
    pub cpus: f64,
}

impl Quota {
    /// 30 s, 512 MiB and half a core.
    pub const COMMAND: Self = Self { timeout: Duration::from_secs(30), memory: 512 << 20, cpus: 0.5 };
    /// Fit for a test suite: 30 minutes, 4 GiB and every core.
    pub const CHECK: Self = Self { timeout: Duration::from_secs(30 * 60), memory: 4 << 30, cpus: 0.0 };
}

/// Whose sandboxed commands reach the network.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Network {
    /// Nobody's.
    None,
    /// Those of root sessions.
    #[default]
    Root,
    /// Those of subagents too.
    All,
}
