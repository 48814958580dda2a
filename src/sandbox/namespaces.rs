//! The built-in sandbox: each command gets user, mount, PID, network, IPC, UTS and cgroup namespaces of its own, with
//! only its layout mounted. It needs Linux 5.12 and a kernel that allows user namespaces, but no other program.

pub(super) mod setup;

use std::fs::File;
use std::path::Path;

use tokio::process::{Child, Command};

use self::setup::{Network, Setup, SharedLoopback};
use super::kept::Kept;
use super::mounts::{self, Mount, Pins, TEMPORARY};
use super::scratch::Scratches;
use super::shell::{self, BOOT, Shell};
use super::{Backend, Cell, Invocation, Probe, ProcessGroup, pre_exec};
use crate::{BoxError, SessionId, async_trait};

/// The first process of a PID namespace ignores the signals that it does not handle, and inherits every orphan. So
/// that part is played by a shell which only waits for the command, without reporting on how it died.
const INIT: &str = r#"exec 3>&2 2>/dev/null; (exec "$@" 2>&3 3>&-); exit"#;

#[derive(Debug, Default)]
pub(super) struct Namespaces {
    scratches: Scratches,
    loopbacks: Kept<SessionId, SharedLoopback>,
}

impl Namespaces {
    /// From its first background command on, a session's commands share one loopback, so that they can reach its servers.
    async fn network_for(&self, job: &Invocation) -> Network {
        if job.has_network {
            return Network::Host;
        }
        let shared = if job.is_background {
            let made = self.loopbacks.get(job.session, job.lease.as_ref(), make_loopback()).await;
            made.ok().map(|(loopback, _)| loopback)
        } else {
            self.loopbacks.existing(&job.session)
        };
        shared.map_or(Network::Private, Network::Shared)
    }
}

/// A shell makes the namespaces and exits. They last for as long as their files are open.
async fn make_loopback() -> Result<SharedLoopback, BoxError> {
    let mut launcher = shell::local();
    pre_exec::enter_namespaces(launcher.kill_on_drop(true).as_std_mut(), Setup::for_shared_loopback());
    let shell = Shell::ready(shell::spawn(&mut launcher)?).await?;
    let id = shell.child.id().ok_or("its shell has gone")?;
    let open = |kind| File::open(format!("/proc/{id}/ns/{kind}"));
    Ok(SharedLoopback { user: open("user")?, network: open("net")? })
}

/// Sets up a whole sandbox, since some systems allow the namespaces and then refuse the mounts. It blocks.
pub(super) fn check() -> Result<(), BoxError> {
    let root = Mount::Bind { source: "/".into(), target: "/".into(), is_writable: false };
    let mut command = std::process::Command::new(BOOT[0]);
    command.args(["-c", ":"]).env_clear().stdin(std::process::Stdio::null());
    let setup = pre_exec::enter_namespaces(
        &mut command,
        Setup::new(&[root, Mount::Proc, Mount::Dev], Network::Private)?,
    );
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
        Ok(Probe { backend: "namespaces", gaps: super::bubblewrap::GAPS, can_mask: true })
    }

    async fn open(&self, job: &Invocation) -> Result<Cell, BoxError> {
        let scratch = self.scratches.for_job(job, true).await?;
        let group = ProcessGroup::new().await?;
        let mut launcher = Command::new(BOOT[0]);
        group.admit(launcher.args(["-c", INIT, "init"]).args(BOOT).env_clear());
        let network = self.network_for(job).await;
        let shares_loopback = matches!(network, Network::Shared(_));
        // Spawning returns only once the mounts are made.
        let (child, scratch) = tokio::task::spawn_blocking(move || {
            let plan =
                mounts::plan(&scratch.layout, &scratch.temporary(), &scratch.placeholder(), Pins::Covered);
            spawn(launcher, &plan, network).map(|child| (child, scratch))
        })
        .await??;
        let mut cell = scratch.into_cell(group, Shell::ready(child).await?, Path::new(TEMPORARY), job);
        if let Some(view) = &mut cell.view {
            view.shares_loopback = shares_loopback;
        }
        Ok(cell)
    }
}

fn spawn(mut launcher: Command, plan: &[Mount], network: Network) -> Result<Child, BoxError> {
    let setup = pre_exec::enter_namespaces(launcher.as_std_mut(), Setup::new(plan, network)?);
    Ok(shell::spawn(&mut launcher).map_err(|error| setup.explain(&error))?)
}
