//! The built-in sandbox: each command gets user, mount, PID, network, IPC, UTS and cgroup namespaces of its own, with
//! only its layout mounted. It needs Linux 5.12 and a kernel that allows user namespaces, but no other program.

pub(super) mod setup;

use std::path::Path;

use tokio::process::{Child, Command};

use self::setup::Setup;
use super::mounts::{self, Mount, Pins, TEMPORARY};
use super::scratch::Scratches;
use super::shell::{self, BOOT, Shell};
use super::{Backend, Cell, Invocation, Probe, ProcessGroup, pre_exec};
use crate::{BoxError, async_trait};

/// The first process of a PID namespace ignores the signals that it does not handle, and inherits every orphan. So
/// that part is played by a shell which only waits for the command, without reporting on how it died.
const INIT: &str = r#"exec 3>&2 2>/dev/null; (exec "$@" 2>&3 3>&-); exit"#;

#[derive(Debug, Default)]
pub(super) struct Namespaces(Scratches);

/// Sets up a whole sandbox, since some systems allow the namespaces and then refuse the mounts. It blocks.
pub(super) fn check() -> Result<(), BoxError> {
    let root = Mount::Bind { source: "/".into(), target: "/".into(), is_writable: false };
    let mut command = std::process::Command::new(BOOT[0]);
    command.args(["-c", ":"]).env_clear().stdin(std::process::Stdio::null());
    let setup =
        pre_exec::enter_namespaces(&mut command, Setup::new(&[root, Mount::Proc, Mount::Dev], false)?);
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
        let scratch = self.0.for_job(job, true).await?;
        let group = ProcessGroup::new().await?;
        let mut launcher = Command::new(BOOT[0]);
        group.admit(launcher.args(["-c", INIT, "init"]).args(BOOT).env_clear());
        let has_network = job.has_network;
        // Spawning returns only once the mounts are made.
        let (child, scratch) = tokio::task::spawn_blocking(move || {
            let plan =
                mounts::plan(&scratch.layout, &scratch.temporary(), &scratch.placeholder(), Pins::Covered);
            spawn(launcher, &plan, has_network).map(|child| (child, scratch))
        })
        .await??;
        Ok(scratch.into_cell(group, Shell::ready(child).await?, Path::new(TEMPORARY), job))
    }
}

fn spawn(mut launcher: Command, plan: &[Mount], has_network: bool) -> Result<Child, BoxError> {
    let setup = pre_exec::enter_namespaces(launcher.as_std_mut(), Setup::new(plan, has_network)?);
    Ok(shell::spawn(&mut launcher).map_err(|error| setup.explain(&error))?)
}
