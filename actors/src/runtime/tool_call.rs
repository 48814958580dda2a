//! One run of a tool, from its start until nothing of it is left.

use std::collections::HashMap;
use std::fmt::Write;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use super::sessions::Viewer;
use super::tree::Tree;
use super::{Runtime, panic_message, subagents};
use crate::catalog::builtin::Builtin;
use crate::error::with_causes;
use crate::limits::{MAX_IMAGES, MAX_RESULT_BYTES};
use crate::machine::{Job, ToolOutcome};
use crate::{Arguments, BoxError, EventKind, NotStarted, Refused, Spec, ToolCall, ToolContext};

/// The kernel's tools only read and post. Letting one finish keeps its outcome known.
const BUILTIN_GRACE: Duration = Duration::from_secs(5);

pub(super) struct ToolRun {
    pub(super) runtime: Arc<Runtime>,
    pub(super) tree: Arc<Tree>,
    pub(super) spec: Arc<Spec>,
    pub(super) call: Arc<ToolCall>,
    pub(super) job: Job,
    pub(super) memos: Arc<HashMap<String, String>>,
    pub(super) cancel: CancellationToken,
}

impl ToolRun {
    pub(super) async fn run(self) -> ToolOutcome {
        if self.cancel.is_cancelled() {
            return ToolOutcome::NotStarted;
        }
        let cx = self.context();
        let mut work = std::pin::pin!(AssertUnwindSafe(self.work(&cx)).catch_unwind());
        let grace = match &self.job {
            Job::Tool(tool) => tool.grace,
            Job::Builtin(_) => BUILTIN_GRACE,
        };
        let result = match self.cancel.run_until_cancelled(&mut work).await {
            None if !grace.is_zero() => tokio::time::timeout(grace, work).await.ok(),
            result => result,
        };
        match result {
            Some(Ok(Ok(output))) => {
                let mut extras = std::mem::take(&mut *cx.extras.lock());
                extras.images.truncate(MAX_IMAGES);
                extras.memos.values_mut().for_each(|value| self.runtime.catalog.secrets.redact(value));
                ToolOutcome::Finished(self.vet(output), extras)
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

    async fn work(&self, cx: &ToolContext) -> Result<String, BoxError> {
        let (arguments, viewer) =
            (Arguments(&self.call.arguments), Viewer { runtime: &self.runtime, caller: &self.spec });
        match &self.job {
            Job::Tool(installed) => installed.tool.call(arguments, cx).await,
            Job::Builtin(Builtin::Subagents) => {
                subagents::call(&self.runtime, &self.spec, arguments.parse()?).await
            }
            Job::Builtin(Builtin::AgentsList) => Ok(viewer.agents()),
            Job::Builtin(Builtin::SessionStatus) => viewer.status(arguments.parse()?).await,
            Job::Builtin(Builtin::SessionsList) => viewer.list(arguments.parse()?).await,
            Job::Builtin(Builtin::SessionsHistory) => viewer.history(arguments.parse()?).await,
            Job::Builtin(Builtin::SessionsSend) => viewer.send(arguments.parse()?).await,
            Job::Builtin(Builtin::Spawn | Builtin::Yield | Builtin::Ask) => {
                Err("The session itself runs this tool.".into())
            }
        }
    }

    fn context(&self) -> ToolContext {
        let (runtime, tree) = (Arc::clone(&self.runtime), Arc::clone(&self.tree));
        let (session, call) = (self.spec.id, self.call.id);
        let on_update = Arc::new(move |text: &str| {
            let event = || Some(EventKind::ToolUpdate { call, text: runtime.catalog.secrets.redacted(text) });
            tree.publish_passing(&runtime, session, event);
        });
        ToolContext {
            spec: Arc::clone(&self.spec),
            call,
            cancel: self.cancel.clone(),
            memos: Arc::clone(&self.memos),
            extras: Arc::default(),
            on_update,
            secrets: Arc::clone(&self.runtime.catalog.secrets),
            leases: Arc::clone(&self.tree.leases),
        }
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
