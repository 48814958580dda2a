use std::path::Path;

use super::shell::{self, Shell};
use super::{Backend, Cell, Invocation, Probe, ProcessGroup, environment};
use crate::{BoxError, async_trait};

/// No sandbox.
#[derive(Debug)]
pub(super) struct Host;

#[async_trait]
impl Backend for Host {
    fn name(&self) -> Option<&'static str> {
        None
    }

    async fn probe(&self, _: &Path) -> Result<Probe, BoxError> {
        Ok(Probe { backend: "none", gaps: "anything: commands have all your rights", can_mask: false })
    }

    async fn open(&self, _: &Invocation) -> Result<Cell, BoxError> {
        let group = ProcessGroup::new().await?;
        let mut launcher = shell::local();
        group.admit(&mut launcher);
        #[cfg(target_os = "linux")]
        super::pre_exec::leave_terminal(launcher.as_std_mut());
        let shell = Shell::ready(shell::spawn(&mut launcher)?).await?;
        Ok(Cell::new(group, shell, environment::inherited()))
    }
}
