//! Shows the prompt and the tools that a session would get, without spawning it.

use std::sync::Arc;

use super::spawn::Spawn;
use crate::catalog::{SessionSetup, SpawnOptions};
use crate::runtime::components::Runtime;
use crate::types::message::estimate_tokens;
use crate::{Error, HookContext, PromptPart, SessionId, Spec, Timestamp};

/// What a session would be given, from [`Spawn::preview`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Preview {
    /// The system prompt.
    pub prompt: String,
    /// The names of its parts, each with a high estimate of its tokens.
    pub parts: Vec<(String, u64)>,
    /// The tools on offer, each with a high estimate of the tokens that it adds to every request.
    pub tools: Vec<(String, u64)>,
    /// The tools of its agent that it would not get, each with the rule that removes it.
    pub removed: Vec<(String, String)>,
}

impl<H> Spawn<H> {
    /// Spawns nothing, and returns what the session would be given below these agents, the root first. It needs
    /// no API key, and calls the guards that a task begins with.
    #[doc(alias = "dry_run")]
    pub async fn preview(self, ancestors: &[&str]) -> Result<Preview, Error> {
        if let Some(error) = self.error {
            return Err(error);
        }
        let runtime = &self.supervisor.runtime;
        let mut lineage = Lineage::default();
        for agent in ancestors {
            let options = SpawnOptions { agent: (*agent).into(), tools: None, ..self.options.clone() };
            lineage.descend(runtime, options).await?;
        }
        let setup = lineage.descend(runtime, self.options).await?;
        let tools = setup.definitions.iter().map(|tool| (tool.name.clone(), estimate_tokens(tool.bytes())));
        Ok(Preview {
            prompt: setup.prompt.clone(),
            parts: setup.parts.clone(),
            tools: tools.collect(),
            removed: setup.removed.clone(),
        })
    }
}

/// What the imagined sessions so far would pass down to the next.
#[derive(Default)]
struct Lineage {
    parent: Option<Spec>,
    parts: Vec<PromptPart>,
}

impl Lineage {
    async fn descend(
        &mut self,
        runtime: &Arc<Runtime>,
        mut options: SpawnOptions,
    ) -> Result<Arc<SessionSetup>, Error> {
        let task = options.task.clone();
        let parent = self.parent.as_ref();
        let spec = Arc::new(runtime.catalog.base_spec(
            &mut options,
            SessionId::random(),
            parent,
            Timestamp::now(),
        )?);
        self.parts.retain(|part| part.depth.is_none());
        let guards =
            HookContext::detached(runtime, &spec).run_task_guards(task, std::mem::take(&mut self.parts));
        let guarded = guards.await?;
        guarded.prompt.apply_to(self.parent.insert(Arc::unwrap_or_clone(spec)));
        self.parts = guarded.parts;
        Ok(guarded.setup)
    }
}
