//! Starting a workflow as a root, or going on with the run that a crash interrupted.

use serde_json::json;

use super::{App, Error, Instance, Launch, assemble};
use crate::config::Config;
use crate::workflow::{self, Input, Library, WORKER};
use crate::{Budget, Handle, Row};

/// A run of a workflow that an instance has started or found.
#[derive(Debug)]
#[non_exhaustive]
pub struct WorkflowRun {
    /// Its root, whose result is what the script returns.
    pub root: Handle,
    /// Its root as it was found, if the run had been started before. It keeps the budget that it had.
    pub earlier: Option<Row>,
}

impl App {
    /// The saved workflows that this config's agents can run.
    pub fn workflows(&self, config: &Config) -> Result<Library, Error> {
        Ok(assemble::workflows::library(config, self.state_dir())?)
    }
}

impl Instance {
    /// Starts a run, unless one with the same script, arguments and launch is unfinished. That one goes on instead.
    pub async fn run_workflow(
        &self,
        launch: &Launch,
        input: &Input,
        budget: Budget,
    ) -> Result<WorkflowRun, Error> {
        let identity = json!([
            input.script.source,
            input.args,
            input.fresh,
            launch.agent,
            launch.model(),
            launch.settings
        ]);
        let key = workflow::digest(identity.to_string().as_bytes());
        let earlier = match self.supervisor.named(WORKER, &key).await? {
            Some(ended) if ended.status.is_settled() => {
                // This only frees its key. Its outcome and its log stay.
                self.supervisor.handle(ended).reset().await?;
                None
            }
            unfinished => unfinished,
        };
        let root = launch.spawn_workflow(&self.supervisor, input).key(key).budget(budget).attended().await?;
        Ok(WorkflowRun { root, earlier })
    }

    /// The launch of a server's agent, and the saved workflows. An instance without a config has neither.
    #[cfg(feature = "gateway")]
    pub(crate) fn served_workflows(&self, agent: &str) -> (Option<&Launch>, Library) {
        let launch = self.shared.launches.as_ref().and_then(|launches| launches.get(agent));
        (launch, self.shared.library.clone())
    }
}
