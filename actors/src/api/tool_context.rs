use std::fmt;
use std::sync::Arc;

use crate::limits::MAX_PAGE_BYTES;
use crate::runtime::Site;
use crate::types::approval::NeedsApproval;
use crate::{BoxError, CallId, Image, Lease, Model, Permission, Reply, Spec, Supervisor, Term};

/// What a running call knows of its session, and can ask of it.
#[derive(Clone)]
pub struct ToolContext(pub(crate) Arc<Site>);

impl ToolContext {
    /// The session that calls.
    pub fn session(&self) -> &Spec {
        &self.0.spec
    }

    /// The supervisor. A call that waits for another session keeps its own session's slot meanwhile.
    pub fn supervisor(&self) -> Supervisor {
        Supervisor::from_within(Arc::clone(&self.0.runtime))
    }

    /// With the session's id, this names the call across restarts: use it as an idempotency key. Every
    /// [check](Self::is_check) has the same one, and may run again anyway.
    pub fn call(&self) -> CallId {
        self.0.call.unwrap_or_default()
    }

    /// Whether this runs the session's [check](crate::Spawn::check), and not a call of the model's.
    pub fn is_check(&self) -> bool {
        self.0.call.is_none()
    }

    /// Shows subscribers how the call is going. It is not stored, and never blocks.
    pub fn update(&self, text: &str) {
        self.0.update(text);
    }

    /// Shows the model an image with the call's result, if that is no error. Any past the first
    /// [`MAX_IMAGES`](crate::limits::MAX_IMAGES) are left out.
    pub fn attach(&self, image: Image) {
        self.0.extras.lock().images.push(image);
    }

    /// Stores an HTML document with the call's result, if that is no error, for people to see and not the model.
    pub fn present(&self, html: &str) -> Result<(), BoxError> {
        if html.len() > MAX_PAGE_BYTES {
            return Err(format!("A page may have at most {MAX_PAGE_BYTES} bytes.").into());
        }
        self.0.extras.lock().presented = Some(self.redacted(html));
        Ok(())
    }

    /// Stores a small value with the call's result, if that is no error. The model does not see it.
    pub fn remember(&self, name: impl Into<String>, value: impl Into<String>) {
        self.0.extras.lock().memos.insert(name.into(), value.into());
    }

    /// What an earlier call of this session last [remembered](Self::remember) under the name.
    pub fn recall(&self, name: &str) -> Option<&str> {
        self.0.memos.get(name).map(String::as_str)
    }

    /// The text as the model would be shown it, with `[redacted]` for each key.
    pub fn redacted(&self, text: &str) -> String {
        self.0.runtime.catalog.secrets.redacted(text)
    }

    /// Succeeds if the user has allowed exactly this. If not, return its error with `?`, having done nothing
    /// yet: the session then waits for the user without a slot, across restarts, and makes the call afresh.
    /// The user reads "… wants to `action`", and then the `detail`.
    pub async fn ask_approval(&self, action: &str, detail: &str) -> Result<(), BoxError> {
        let permission = Permission { action: self.redacted(action), detail: self.redacted(detail) };
        if self.0.granted.contains(&permission)
            || self.0.runtime.is_always_allowed(self.session(), &permission).await?
        {
            return Ok(());
        }
        Err(NeedsApproval(permission).into())
    }

    /// Asks a model for one reply, with healthy keys and retries, and within the session's budgets.
    pub async fn consult(
        &self,
        model: &Arc<dyn Model>,
        prompt: &str,
        images: Vec<Image>,
    ) -> Result<Reply, BoxError> {
        Ok(Box::pin(self.0.consult(model, prompt, images)).await?)
    }

    /// Lets the tool keep something for this session after the call.
    pub fn lease(&self, term: Term) -> Lease {
        self.0.lease(term)
    }

    /// Resolves when the call is to stop.
    pub async fn cancelled(&self) {
        self.0.cancel.cancelled().await;
    }
}

impl fmt::Debug for ToolContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolContext").field("call", &self.0.call).finish_non_exhaustive()
    }
}
