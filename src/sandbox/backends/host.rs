//! The `none` backend, which runs commands with all the rights of this process.

use std::path::Path;

use super::{Backend, Probe};
use crate::sandbox::environment;
use crate::sandbox::process::group::ProcessGroup;
use crate::sandbox::process::shell::Shell;
use crate::sandbox::process::{Invocation, SandboxedShell, shell};
use crate::{BoxError, async_trait};

#[derive(Debug)]
pub(crate) struct Host;

#[async_trait]
impl Backend for Host {
    fn name(&self) -> Option<&'static str> {
        None
    }

    async fn probe(&self, _: &Path) -> Result<Probe, BoxError> {
        Ok(Probe { backend: "none", gaps: "anything: commands have all your rights", can_mask: false })
    }

    async fn open(&self, _: &Invocation) -> Result<SandboxedShell, BoxError> {
        let group = ProcessGroup::new().await?;
        let mut launcher = shell::local();
        group.add(&mut launcher);
        #[cfg(target_os = "linux")]
        super::pre_exec::leave_terminal(launcher.as_std_mut());
        let shell = Shell::ready(shell::spawn(&mut launcher)?).await?;
        Ok(SandboxedShell::new(group, shell, environment::inherited()))
    }
}
