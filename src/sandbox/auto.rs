//! The best sandbox that this machine has.

use std::path::Path;

use tokio::sync::OnceCell;

use super::{Backend, Cell, Invocation, Probe, Sandbox, bubblewrap};
use crate::{BoxError, async_trait};

/// Trying bubblewrap costs a process, and most runs never have a command. So where Landlock makes sure of some
/// sandbox, the choice waits for the first.
pub(super) fn choose() -> Sandbox {
    #[cfg(target_os = "linux")]
    if super::landlock::check().is_ok() {
        return Sandbox::on(Auto { otherwise: Sandbox::landlock(), chosen: OnceCell::new() });
    }
    if bubblewrap::check(Path::new(".")).is_ok() { Sandbox::bubblewrap() } else { Sandbox::none() }
}

#[derive(Debug)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
struct Auto {
    otherwise: Sandbox,
    chosen: OnceCell<Sandbox>,
}

impl Auto {
    async fn chosen(&self, workspace: &Path) -> &dyn Backend {
        let choose = || async {
            let bubblewrap = Sandbox::bubblewrap();
            match bubblewrap.probe(workspace).await {
                Ok(_) => bubblewrap,
                Err(_) => self.otherwise.clone(),
            }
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

    async fn open(&self, job: &Invocation) -> Result<Cell, BoxError> {
        self.chosen(&job.bounds.root).await.open(job).await
    }
}
