//! The built-in backend: each command gets its own user, mount, PID, network, IPC, UTS and cgroup namespaces, with only
//! the planned paths mounted. It needs Linux 5.12 with user namespaces allowed, and no other program.

mod overlays;
pub(super) mod setup;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use tokio::process::{Child, Command};

use self::setup::{NetworkMode, Setup, SharedLoopback};
use super::mounts::{Mount, Pins, TEMP_DIR};
use super::session_dir::SessionDirs;
use super::weak_cache::WeakCache;
use super::{Backend, Probe, mounts, pre_exec};
use crate::sandbox::process::group::ProcessGroup;
use crate::sandbox::process::shell::{BOOTSTRAP, Shell};
use crate::sandbox::process::{Invocation, SandboxedShell, shell};
use crate::sandbox::worktree::overlays::{Mounter, Overlays};
use crate::{BoxError, SessionId, async_trait};

/// The init process of the PID namespace. Init ignores signals that it does not handle and inherits every orphan, so
/// the command cannot be init itself. This shell only waits for the command, and prints nothing about how it died.
const INIT: &str = r#"exec 3>&2 2>/dev/null; (exec "$@" 2>&3 3>&-); exit"#;

#[derive(Debug, Default)]
pub(crate) struct Namespaces {
    session_dirs: SessionDirs,
    /// A loopback is made inside the user namespace of a worktree's overlays, so the key has their address too.
    loopbacks: WeakCache<(SessionId, Option<usize>), SharedLoopback>,
}

impl Namespaces {
    /// From its first background command on, a session's commands share one loopback, so that they can reach its
    /// servers.
    async fn network_for(&self, invocation: &Invocation, overlays: Option<Arc<Overlays>>) -> NetworkMode {
        if invocation.has_network {
            return NetworkMode::Host;
        }
        let key = (invocation.session, overlays.as_ref().map(|it| Arc::as_ptr(it).addr()));
        let shared = if invocation.is_background {
            let made = self.loopbacks.get(key, invocation.lease.as_ref(), make_loopback(overlays)).await;
            made.ok().map(|(loopback, _)| loopback)
        } else {
            self.loopbacks.existing(&key)
        };
        shared.map_or(NetworkMode::Private, NetworkMode::Shared)
    }
}

/// A shell makes the namespaces and exits. They last for as long as their files are open.
async fn make_loopback(overlays: Option<Arc<Overlays>>) -> Result<SharedLoopback, BoxError> {
    let mut launcher = shell::local();
    let setup = Setup::for_shared_loopback().within(overlays.clone());
    pre_exec::enter_namespaces(launcher.kill_on_drop(true).as_std_mut(), setup);
    let shell = Shell::ready(shell::spawn(&mut launcher)?).await?;
    let id = shell.child.id().ok_or("its shell has gone")?;
    let open = |kind| File::open(format!("/proc/{id}/ns/{kind}"));
    Ok(SharedLoopback { user: open("user")?, network: open("net")?, _overlays: overlays })
}

/// Sets up a whole sandbox, since some systems allow the namespaces and then refuse the mounts. This does blocking I/O.
pub(super) fn check() -> Result<(), BoxError> {
    let root = Mount::Bind { source: "/".into(), target: "/".into(), is_writable: false };
    let mut command = std::process::Command::new(BOOTSTRAP[0]);
    command.args(["-c", ":"]).env_clear().stdin(std::process::Stdio::null());
    let setup = Setup::new(&[root, Mount::Proc, Mount::Dev], NetworkMode::Private)?;
    let setup = pre_exec::enter_namespaces(&mut command, setup);
    let output = command.output().map_err(|error| setup.explain(&error))?;
    if output.status.success() {
        Ok(())
    } else {
        Err(format!("its shell ended with {}", output.status).into())
    }
}

#[async_trait]
impl Backend for Namespaces {
    fn name(&self) -> Option<&'static str> {
        Some("namespaces")
    }

    async fn probe(&self, _: &Path) -> Result<Probe, BoxError> {
        tokio::task::spawn_blocking(check).await??;
        Ok(Probe { backend: "namespaces", gaps: mounts::GAPS, can_mask: true })
    }

    fn mounter(&self) -> Option<Mounter> {
        Some(overlays::mount)
    }

    async fn open(&self, invocation: &Invocation) -> Result<SandboxedShell, BoxError> {
        let prepared = self.session_dirs.prepare(invocation, true).await?;
        let group = ProcessGroup::new().await?;
        let mut launcher = Command::new(BOOTSTRAP[0]);
        group.add(launcher.args(["-c", INIT, "init"]).args(BOOTSTRAP).env_clear());
        let overlays = invocation.environment.as_ref().and_then(|it| it.overlays.clone());
        let network = self.network_for(invocation, overlays.clone()).await;
        let shares_loopback = matches!(network, NetworkMode::Shared(_));
        // Spawning returns only once the mounts are made.
        let (child, prepared) = tokio::task::spawn_blocking(move || {
            let setup = Setup::new(&prepared.mounts(Pins::Covered)?, network)?.within(overlays);
            spawn(launcher, setup).map(|child| (child, prepared))
        })
        .await??;
        let mut sandboxed =
            prepared.into_shell(group, Shell::ready(child).await?, Path::new(TEMP_DIR), invocation);
        if let Some(view) = &mut sandboxed.view {
            view.shares_loopback = shares_loopback;
        }
        Ok(sandboxed)
    }
}

fn spawn(mut launcher: Command, setup: Setup) -> Result<Child, BoxError> {
    let setup = pre_exec::enter_namespaces(launcher.as_std_mut(), setup);
    Ok(shell::spawn(&mut launcher).map_err(|error| setup.explain(&error))?)
}
