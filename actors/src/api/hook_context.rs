use std::fmt;
use std::sync::Arc;

use crate::runtime::{Runtime, Site};
use crate::{BoxError, Reply, Spec, Supervisor};

/// What a [`Hook`](crate::Hook) knows of the session, and can ask of it.
#[derive(Clone)]
pub struct HookContext {
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) spec: Arc<Spec>,
    /// Where the session waits for the hook.
    pub(crate) site: Option<Arc<Site>>,
}

impl HookContext {
    /// The session at which the moment is.
    pub fn session(&self) -> &Spec {
        &self.spec
    }

    /// The supervisor. A guard that waits for another session keeps its own session's slot meanwhile.
    pub fn supervisor(&self) -> Supervisor {
        Supervisor::from_within(Arc::clone(&self.runtime))
    }

    /// Asks the session's model for one reply, within its budgets. Only where an agent waits for the hook.
    pub async fn consult(&self, prompt: &str) -> Result<Reply, BoxError> {
        let site =
            self.site.as_ref().ok_or("no session waits for this hook, so none can pay for a model call")?;
        let model = self.runtime.catalog.model(&self.spec, &self.spec.model)?;
        Ok(Box::pin(site.consult(&model, prompt, Vec::new())).await?)
    }
}

impl fmt::Debug for HookContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HookContext").field("session", &self.spec.key).finish_non_exhaustive()
    }
}
