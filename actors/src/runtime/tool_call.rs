//! One run of a tool, from its start until nothing of it is left.

use std::collections::HashMap;
use std::fmt::Write;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use ractor::ActorRef;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::ledger::Reservation;
use super::session::Report;
use super::tree::Tree;
use super::viewer::Viewer;
use super::{Runtime, panic_message, session, subagents};
use crate::catalog::SessionSetup;
use crate::catalog::ToolHandler;
use crate::catalog::builtin::Builtin;
use crate::limits::{MAX_IMAGES, MAX_RESULT_BYTES};
use crate::machine::{Input, ToolOutcome};
use crate::traits::tool::ToolExtras;
use crate::types::approval::NeedsApproval;
use crate::types::error::with_causes;
use crate::{
    Arguments, BoxError, CallId, EventKind, Lease, NotStarted, Permission, Refused, Spec, Term, ToolCall,
    ToolContext,
};

/// The kernel's tools only read and post. Letting one finish keeps its outcome known.
const BUILTIN_GRACE: Duration = Duration::from_secs(5);

/// Where a call runs: all that its [`ToolContext`] can reach.
pub(crate) struct Site {
    pub(crate) runtime: Arc<Runtime>,
    pub(super) tree: Arc<Tree>,
    pub(super) session: ActorRef<session::Message>,
    pub(crate) spec: Arc<Spec>,
    pub(crate) setup: Arc<SessionSetup>,
    /// `None` for a check.
    pub(crate) call: Option<CallId>,
    /// What the session's earlier calls left to be remembered.
    pub(crate) memos: Arc<HashMap<String, String>>,
    pub(crate) granted: Vec<Permission>,
    pub(crate) extras: Mutex<ToolExtras>,
    pub(crate) cancel: CancellationToken,
}

impl Site {
    pub(super) async fn run(self, call: Arc<ToolCall>, handler: ToolHandler) -> ToolOutcome {
        let cx = ToolContext(Arc::new(self));
        cx.0.supervise(&call, &handler, &cx).await
    }

    async fn supervise(&self, call: &ToolCall, handler: &ToolHandler, cx: &ToolContext) -> ToolOutcome {
        if self.cancel.is_cancelled() {
            return ToolOutcome::NotStarted;
        }
        let mut work = std::pin::pin!(AssertUnwindSafe(self.work(call, handler, cx)).catch_unwind());
        let grace = match handler {
            ToolHandler::Tool(tool) => tool.grace,
            ToolHandler::Builtin(_) => BUILTIN_GRACE,
        };
        let result = match self.cancel.run_until_cancelled(&mut work).await {
            None if !grace.is_zero() => tokio::time::timeout(grace, work).await.ok(),
            result => result,
        };
        match result {
            Some(Ok(Ok(output))) => {
                let mut extras = std::mem::take(&mut *self.extras.lock());
                extras.images.truncate(MAX_IMAGES);
                extras.memos.values_mut().for_each(|value| self.runtime.catalog.secrets.redact(value));
                ToolOutcome::Finished(self.vet(output), extras)
            }
            Some(Ok(Err(ref error))) if let Some(NeedsApproval(permission)) = error.downcast_ref() => {
                ToolOutcome::NeedsApproval(permission.clone())
            }
            Some(Ok(Err(error))) if self.cancel.is_cancelled() && error.is::<NotStarted>() => {
                ToolOutcome::NotStarted
            }
            Some(Ok(Err(error))) if self.cancel.is_cancelled() => {
                ToolOutcome::Aborted(Some(self.vet(with_causes(&error))))
            }
            Some(Ok(Err(error))) if error.is::<Refused>() => {
                ToolOutcome::Refused(self.vet(with_causes(&error)))
            }
            Some(Ok(Err(error))) => ToolOutcome::Failed(self.vet(with_causes(&error))),
            Some(Err(panic)) => ToolOutcome::Panicked(self.vet(panic_message(&*panic).into())),
            None => ToolOutcome::Aborted(None),
        }
    }

    async fn work(
        &self,
        call: &ToolCall,
        handler: &ToolHandler,
        cx: &ToolContext,
    ) -> Result<String, BoxError> {
        let (arguments, viewer) =
            (Arguments(&call.arguments), Viewer { runtime: &self.runtime, caller: &self.spec });
        match handler {
            ToolHandler::Tool(installed) => installed.tool.call(arguments, cx).await,
            ToolHandler::Builtin(Builtin::Subagents) => {
                subagents::call(&self.runtime, &self.spec, arguments.parse()?).await
            }
            ToolHandler::Builtin(Builtin::AgentsList) => Ok(viewer.agents()),
            ToolHandler::Builtin(Builtin::SessionStatus) => viewer.status(arguments.parse()?).await,
            ToolHandler::Builtin(Builtin::SessionsList) => viewer.list(arguments.parse()?).await,
            ToolHandler::Builtin(Builtin::SessionsHistory) => viewer.history(arguments.parse()?).await,
            ToolHandler::Builtin(Builtin::SessionsSend) => viewer.send(arguments.parse()?).await,
            ToolHandler::Builtin(Builtin::Spawn | Builtin::Yield | Builtin::Ask) => {
                Err("The session itself runs this tool.".into())
            }
        }
    }

    pub(crate) fn update(&self, text: &str) {
        let (call, secrets) = (self.call.unwrap_or_default(), &self.runtime.catalog.secrets);
        let event = || Some(EventKind::ToolUpdate { call, text: secrets.redacted(text) });
        self.tree.publish_passing(&self.runtime, self.spec.id, event);
    }

    /// Has the session store something while this goes on. The reservation is held until then.
    pub(super) async fn commit(&self, input: Input, reservation: Option<Reservation>) {
        let (done, stored) = oneshot::channel();
        let _ = self
            .session
            .cast(session::Message::Report(Report::Interim(Box::new((input, reservation)), done)));
        let _ = stored.await;
    }

    pub(crate) fn lease(&self, term: Term) -> Lease {
        self.tree.leases.grant(self.spec.id, term)
    }

    /// Keys go first, so that the cut cannot leave half of one.
    fn vet(&self, mut text: String) -> String {
        self.runtime.catalog.secrets.redact(&mut text);
        let (whole, kept) = (text.len(), text.floor_char_boundary(MAX_RESULT_BYTES));
        if kept < whole {
            text.truncate(kept);
            let _ = write!(text, "\n[Cut: these are the first {kept} of {whole} bytes.]");
        }
        text
    }
}
