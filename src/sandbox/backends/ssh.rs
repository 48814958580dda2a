//! The SSH backend: commands and files are on another host. That host is the security boundary, and a command has all
//! of the account's rights there.

mod client;
mod file;

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::client::Client;
use super::weak_cache::WeakCache;
use super::{Backend, Probe};
use crate::sandbox::access::policy::PathPolicy;
use crate::sandbox::error::PathError;
use crate::sandbox::files::{SandboxFile, local};
use crate::sandbox::process::group::ProcessGroup;
use crate::sandbox::process::shell::{Shell, quoted};
use crate::sandbox::process::{Invocation, SandboxedShell, shell};
use crate::{BoxError, SessionId, async_trait};

const GAPS: &str = "anything on the other host but time, and each process's memory: a command there has the account's files and network";

/// The settings of the SSH backend.
#[derive(Clone, Debug)]
pub struct Ssh {
    client: Client,
    temp_dir: Arc<WeakCache<SessionId, RemoteTempDir>>,
}

/// A session's own directory on the other host. Dropping it blocks.
struct RemoteTempDir {
    client: Client,
    path: String,
}

impl Drop for RemoteTempDir {
    fn drop(&mut self) {
        let _ = self.client.run_script(&format!("rm -rf -- {}", quoted(&self.path)), &[], |_| Ok(()));
    }
}

impl Ssh {
    /// Uses the workspace `dir` on `host`. The host must run Linux, and `ssh` must be able to log in without a prompt.
    pub fn new(host: impl Into<String>, dir: impl Into<String>) -> Self {
        let client = Client { host: host.into(), dir: dir.into(), arguments: Vec::new() };
        Self { client, temp_dir: Arc::default() }
    }

    /// Passes these arguments to `ssh` too, such as `["-p", "2222"]`.
    pub fn arguments(mut self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.client.arguments.extend(arguments.into_iter().map(Into::into));
        self
    }
}

#[async_trait]
impl Backend for Ssh {
    fn name(&self) -> Option<&'static str> {
        Some("ssh")
    }

    async fn probe(&self, _: &Path) -> Result<Probe, BoxError> {
        let client = self.client.clone();
        tokio::task::spawn_blocking(move || client.run_script(":", &[], |_| Ok(()))).await??;
        Ok(Probe { backend: "ssh", gaps: GAPS, can_mask: true })
    }

    async fn open(&self, invocation: &Invocation) -> Result<SandboxedShell, BoxError> {
        let client = self.client.clone();
        let make = move || {
            let path = client.run_script(r#"printf %s "$(mktemp -d)""#, &[], |printed| {
                io::read_to_string(printed.take(4_096))
            })?;
            if path.starts_with('/') {
                Ok(RemoteTempDir { client, path })
            } else {
                Err("`mktemp -d` failed there".into())
            }
        };
        let make = async { tokio::task::spawn_blocking(make).await? };
        let (temp_dir, keep_alive) =
            self.temp_dir.get(invocation.session, invocation.lease.as_ref(), make).await?;
        let group = ProcessGroup::with_launcher(self.client.launcher().into()).await?;
        let shell = Shell::ready(shell::spawn(group.add(&mut self.client.launcher().into()))?).await?;
        let variables = vec![("TMPDIR".into(), temp_dir.path.clone())];
        Ok(SandboxedShell {
            data_limit: invocation.quota.memory,
            keep_alive: Some(keep_alive),
            ..SandboxedShell::new(group, shell, variables)
        })
    }

    fn is_local(&self) -> bool {
        false
    }

    /// A path that is readable on this machine, such as a skill, is read locally.
    fn locate(&self, policy: &PathPolicy, path: &str) -> Result<Box<dyn SandboxFile>, PathError> {
        let Some(dir) = policy.readable.iter().find(|dir| Path::new(path).starts_with(dir)) else {
            return file::locate(self.client.clone(), policy, path);
        };
        let root = PathBuf::from("/dev/null");
        let policy = PathPolicy {
            root,
            readable: vec![dir.clone()],
            writable: Vec::new(),
            worktree: None,
            ..policy.clone()
        };
        local::locate(&policy, path, None)
    }
}
