//! Chooses the strongest backend that works on this machine.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::OnceCell;

use super::bubblewrap::Bubblewrap;
use super::host::Host;
use super::{Backend, Probe, bubblewrap};
use crate::sandbox::access::policy::PathPolicy;
use crate::sandbox::process::{Invocation, SandboxedShell};
use crate::sandbox::worktree::overlays::Mounter;
use crate::{BoxError, async_trait};

/// Picks a backend. Trying namespaces costs a process, and most runs have no command, so where Landlock guarantees some
/// sandbox, the choice waits for the first command.
pub(crate) fn choose() -> Arc<dyn Backend> {
    #[cfg(target_os = "linux")]
    {
        use super::{landlock, namespaces};

        let namespaces = Arc::new(namespaces::Namespaces::default());
        if landlock::check().is_ok() {
            return Arc::new(Auto {
                // An AppArmor profile or the setuid bit may allow bubblewrap what this process cannot do.
                preferred: [namespaces, Arc::new(Bubblewrap::default())],
                fallback: Arc::new(landlock::Landlock::default()),
                chosen: OnceCell::new(),
            });
        }
        if namespaces::check().is_ok() {
            return namespaces;
        }
    }
    if bubblewrap::check(Path::new(".")).is_ok() { Arc::new(Bubblewrap::default()) } else { Arc::new(Host) }
}

#[derive(Debug)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
struct Auto {
    preferred: [Arc<dyn Backend>; 2],
    fallback: Arc<dyn Backend>,
    chosen: OnceCell<Arc<dyn Backend>>,
}

impl Auto {
    async fn chosen(&self, workspace: &Path) -> &dyn Backend {
        let choose = || async {
            for backend in &self.preferred {
                if backend.probe(workspace).await.is_ok() {
                    return Arc::clone(backend);
                }
            }
            Arc::clone(&self.fallback)
        };
        self.chosen.get_or_init(choose).await.as_ref()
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

    async fn exposed(&self, policy: &PathPolicy) -> Result<Option<PathBuf>, BoxError> {
        self.chosen(&policy.root).await.exposed(policy).await
    }

    async fn choose(&self, workspace: &Path) {
        self.chosen(workspace).await;
    }

    fn mounter(&self) -> Option<Mounter> {
        self.chosen.get()?.mounter()
    }

    async fn open(&self, invocation: &Invocation) -> Result<SandboxedShell, BoxError> {
        self.chosen(&invocation.policy.root).await.open(invocation).await
    }
}
