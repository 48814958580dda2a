//! The context that a hook gets with each call.

use std::sync::Arc;

use super::scope::CallScope;
use super::tool_model_call::consult;
use crate::runtime::components::Runtime;
use crate::{BoxError, Reply, Spec};

/// What a [`Hook`](crate::Hook) knows of the session, and can ask of it.
#[derive(Clone, derive_more::Debug)]
#[debug("HookContext({:?})", self.spec.key)]
pub struct HookContext {
    pub(crate) runtime: Arc<Runtime>,
    pub(super) spec: Arc<Spec>,
    /// This is set only if the session waits for the hook.
    pub(super) scope: Option<Arc<CallScope>>,
}

impl HookContext {
    /// The context for a hook that the session waits for.
    pub(crate) fn in_scope(scope: Arc<CallScope>) -> Self {
        Self { runtime: Arc::clone(&scope.runtime), spec: Arc::clone(&scope.spec), scope: Some(scope) }
    }

    /// The context for a hook that no session waits for, and which so cannot call a model.
    pub(crate) fn detached(runtime: &Arc<Runtime>, spec: &Arc<Spec>) -> Self {
        Self { runtime: Arc::clone(runtime), spec: Arc::clone(spec), scope: None }
    }

    /// The session that the hook is called for.
    pub fn session(&self) -> &Spec {
        &self.spec
    }

    /// Asks the session's model for one reply, within its budgets. This works only where an agent waits for the hook.
    pub async fn consult(&self, prompt: &str) -> Result<Reply, BoxError> {
        let scope =
            self.scope.as_ref().ok_or("no session waits for this hook, so none can pay for a model call")?;
        let model = self.runtime.catalog.model(&self.spec, &self.spec.model)?;
        Ok(Box::pin(consult(scope, &model, prompt, Vec::new())).await?)
    }
}
