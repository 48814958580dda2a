use std::sync::Arc;

use crate::catalog::SpawnOptions;
use crate::types::message::estimate_tokens;
use crate::{Error, HookContext, PromptPart, SessionId, Spawn, Spec, Timestamp};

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
    /// The tools that its agent has and it would not, each with the rule that says so.
    pub removed: Vec<(String, String)>,
}

impl Spawn {
    /// Spawns nothing, and says what the session would be given below these agents, the root first. It needs
    /// no key, and calls the guards that a task begins with.
    pub async fn preview(self, ancestors: &[&str]) -> Result<Preview, Error> {
        self.fault.clone().map_or(Ok(()), Err)?;
        let runtime = self.origin.runtime();
        let (mut parent, mut parts) = (None::<Arc<Spec>>, Vec::<PromptPart>::new());
        let mut brief = async |agent: &str, tools| {
            let mut terms = SpawnOptions { agent: agent.into(), tools, ..self.terms.clone() };
            let spec = Arc::new(runtime.catalog.base_spec(
                &mut terms,
                SessionId::random(),
                parent.as_deref(),
                Timestamp::now(),
            )?);
            parts.retain(|part| part.depth.is_none());
            let hooks = HookContext { runtime: Arc::clone(runtime), spec: Arc::clone(&spec), site: None };
            let briefed =
                hooks.gather(self.terms.task.clone(), parts.clone()).await.map_err(Error::Forbidden)?;
            briefed.briefing.apply_to(Arc::make_mut(parent.insert(spec)));
            parts = briefed.parts;
            Ok::<_, Error>(briefed.setup)
        };
        for agent in ancestors {
            brief(agent, None).await?;
        }
        let setup = brief(&self.terms.agent, self.terms.tools.clone()).await?;
        let tools =
            setup.definitions.iter().map(|tool| (tool.name.clone(), estimate_tokens(tool.bytes()))).collect();
        Ok(Preview {
            prompt: setup.prompt.clone(),
            parts: setup.parts.clone(),
            tools,
            removed: setup.removed.clone(),
        })
    }
}
