//! The best sandbox that this machine has.

use std::path::{Path, PathBuf};

use tokio::sync::OnceCell;

use super::{Backend, Bounds, Cell, Invocation, Probe, Sandbox, bubblewrap};
use crate::{BoxError, async_trait};

/// Trying namespaces costs a process, and most runs never have a command. So where Landlock makes sure of some
/// sandbox, the choice waits for the first.
pub(super) fn choose() -> Sandbox {
    #[cfg(target_os = "linux")]
    {
        // Bubblewrap may be allowed what we are not, by an AppArmor profile or by being setuid.
        let preferred = vec![Sandbox::namespaces(), Sandbox::bubblewrap()];
        if super::landlock::check().is_ok() {
            return Sandbox::on(Auto { preferred, otherwise: Sandbox::landlock(), chosen: OnceCell::new() });
        }
        if super::namespaces::check().is_ok() {
            return Sandbox::namespaces();
        }
    }
    if bubblewrap::check(Path::new(".")).is_ok() { Sandbox::bubblewrap() } else { Sandbox::none() }
}

#[derive(Debug)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
struct Auto {
    preferred: Vec<Sandbox>,
    otherwise: Sandbox,
    chosen: OnceCell<Sandbox>,
}

impl Auto {
    async fn chosen(&self, workspace: &Path) -> &dyn Backend {
        let choose = || async {
            for sandbox in &self.preferred {
                if sandbox.probe(workspace).await.is_ok() {
                    return sandbox.clone();
                }
            }
            self.otherwise.clone()
        };
        self.chosen.get_or_init(choose).await.backend.as_ref()
    }
}

#[async_trait]
impl Backend for Auto {
    fn name(&self) -> Option<&'static str> {
        Some("auto")
    }

    async fn probe(&self, workspace: &Path) -> Result<Probe, BoxError> {
        self.chosen(workspace).await.probe(workspace).await
    }

    async fn exposed(&self, bounds: &Bounds) -> Result<Option<PathBuf>, BoxError> {
        self.chosen(&bounds.root).await.exposed(bounds).await
    }

    async fn open(&self, job: &Invocation) -> Result<Cell, BoxError> {
        self.chosen(&job.bounds.root).await.open(job).await
    }
}
