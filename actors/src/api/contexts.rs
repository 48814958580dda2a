//! The methods by which tools, hooks and workers call back into the API. The contexts belong to the runtime, which
//! does not depend on the API, so these methods are defined here.

use std::sync::Arc;

use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;
use serde::Serialize;

use super::handle::Handle;
use super::spawn::Spawn;
use super::supervisor::Supervisor;
use super::worker_ref::WorkerName;
use crate::{Context, Error, HookContext, Spec, Timestamp, ToolContext};

impl ToolContext {
    /// The supervisor. A call that waits for another session keeps its own session's slot meanwhile.
    pub fn supervisor(&self) -> Supervisor {
        Supervisor::borrowed(&self.0.runtime)
    }

    /// Makes a spawn of the [supervisor](Self::supervisor) a child of this session, as `sessions_spawn` would. The child is
    /// stored with the call's result, unless that is an error, and a limit may still refuse it then. A call can start one
    /// child, and its tool should say that it [spawns](crate::Tool::spawns).
    pub async fn start_child<H>(&self, spawn: Spawn<H>) -> Result<Spec, Error> {
        let Spawn { mut options, error, .. } = spawn;
        error.map_or(Ok(()), Err)?;
        let (parent, catalog) = (self.session(), &self.0.runtime.catalog);
        options.is_attended = self.0.setup.can_answer();
        let id = parent.id.child(&self.call().to_string());
        let child = catalog.resolve(options, id, Some(parent), Timestamp::now())?;
        let spec = child.spec.clone();
        let hooks = HookContext::in_scope(Arc::clone(&self.0));
        Box::pin(hooks.guard_spawn(spec.agent.clone(), spec.task.clone(), spec.label.clone())).await?;
        self.0.extras.lock().child = Some(Box::new(child));
        Ok(spec)
    }
}

impl HookContext {
    /// The supervisor. A guard that waits for another session keeps its own session's slot meanwhile.
    pub fn supervisor(&self) -> Supervisor {
        Supervisor::borrowed(&self.runtime)
    }
}

impl Context {
    /// The supervisor. A wait on one of its handles keeps the worker's slot meanwhile.
    pub fn supervisor(&self) -> Supervisor {
        Supervisor::borrowed(&self.runtime)
    }

    /// Starts an agent as the worker's child. At `max_children` this waits for room.
    ///
    /// A spawn with the same agent, task, label and model as one of an earlier run, or with the same agent and
    /// [key](Spawn::key), returns that child and starts nothing. If that child failed before this worker last
    /// started over or was retried, it is retried too. To repeat a spawn within one run, give each a key.
    pub fn spawn(&self, agent: impl Into<String>, task: impl Into<String>) -> Spawn {
        Spawn::of_agent(Supervisor::borrowed(&self.runtime), Some(self.clone()), agent.into(), task.into())
    }

    /// Starts another worker as its child, by the same rules as [`spawn`](Self::spawn).
    pub fn spawn_worker<I: Serialize, W: WorkerName<I>>(&self, worker: W, input: I) -> Spawn<W::Handle> {
        Spawn::of_worker(
            Supervisor::borrowed(&self.runtime),
            Some(self.clone()),
            W::into_name(worker),
            &input,
        )
    }

    /// Waits until `count` of these children are complete, and returns those in the order in which they ended, which
    /// is the same in every run. It returns fewer if the others have failed.
    #[doc(alias = "race", alias = "quorum")]
    pub async fn first_complete(&self, count: usize, children: &[Handle]) -> Result<Vec<Handle>, Error> {
        let mut outcomes: FuturesUnordered<_> = children.iter().map(Handle::wait).collect();
        let mut complete = 0;
        while complete < count
            && let Some(outcome) = outcomes.try_next().await?
        {
            complete += usize::from(outcome.is_complete());
        }
        drop(outcomes);
        // Rows are read one after another, so a second pass catches an earlier end that the first just missed.
        let mut winners = Vec::new();
        for _ in 0..2 {
            winners.clear();
            for child in children {
                let row = child.row().await?;
                if row.status.is_settled()
                    && row.progress.outcome.is_some_and(|outcome| outcome.is_complete())
                {
                    winners.push((row.seq, child));
                }
            }
        }
        winners.sort_by_key(|(seq, _)| *seq);
        Ok(winners.into_iter().take(count).map(|(_, child)| child.clone()).collect())
    }
}
