//! `sessions_spawn`: the one path by which a child comes to be, and so the one place for its limits.

use std::time::Duration;

use serde_json::json;

use super::Record;
use super::draft::Draft;
use crate::catalog::builtin::SpawnArguments;
use crate::limits::{check_name, check_text};
use crate::{Arguments, BoxError, Spec, ToolCall};

impl Draft<'_> {
    /// The child's row commits with this result, so a crash cannot leave one without the other.
    /// Depth needs no check here: a leaf's menu has no spawn.
    pub(super) fn spawn(&mut self, call: &ToolCall) -> Result<String, String> {
        let refused = |status, error: String| json!({"status": status, "error": error}).to_string();
        let child = self.child_spec(call).map_err(|error| refused("error", error.to_string()))?;
        if let Some(limit) = self.limit_reached() {
            return Err(refused("forbidden", limit));
        }
        let accepted = json!({"status": "accepted", "runId": child.id, "childSessionKey": child.key});
        self.record(Record::Spawned { child: child.id, title: child.title() });
        self.decision.children.push(child);
        Ok(accepted.to_string())
    }

    fn agents_started(&self) -> u32 {
        self.situation.agents.saturating_add(u32::try_from(self.decision.children.len()).unwrap_or(u32::MAX))
    }

    fn limit_reached(&self) -> Option<String> {
        let limits = &self.situation.catalog.limits;
        if self.agents_started() >= limits.max_agents {
            Some(format!(
                "This tree has started max_agents ({}) subagents. Do the rest yourself.",
                limits.max_agents
            ))
        } else if self.live_children() >= limits.max_children as usize {
            Some(format!(
                "You have max_children ({}) live subagents. Wait for one to end.",
                limits.max_children
            ))
        } else {
            None
        }
    }

    fn child_spec(&self, call: &ToolCall) -> Result<Spec, BoxError> {
        let (parent, catalog) = (&*self.spec, self.situation.catalog);
        let arguments: SpawnArguments = Arguments(&call.arguments).parse()?;
        // Models often fill an optional field with an empty string.
        let given =
            |text: Option<String>| text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        let label = given(arguments.label);
        check_text("task", &arguments.task)?;
        label.iter().try_for_each(|label| check_name("label", label))?;

        let agent = given(arguments.agent_id).unwrap_or_else(|| parent.agent.clone());
        let other_agent = Some(catalog.agent(&agent)?).filter(|_| agent != parent.agent);
        let own_model = other_agent.and_then(|agent| agent.model.as_ref());
        let model = given(arguments.model).or(own_model.map(|model| model.name().into()));
        let mut lineage = parent.lineage.clone();
        lineage.push(parent.agent.clone());
        lineage.retain(|ancestor| *ancestor != agent);

        let asked = Duration::try_from_secs_f64(arguments.run_timeout_seconds.unwrap_or(0.0))
            .map_err(|_| "runTimeoutSeconds must be a number of seconds, or 0 for none.")?;
        let timeout = [Some(asked).filter(|asked| !asked.is_zero()), catalog.limits.run_timeout];

        let id = parent.id.child(call.id);
        let spec = Spec {
            id,
            key: format!("agent:{agent}:subagent:{id}"),
            tree: parent.tree,
            parent: Some(parent.id),
            depth: parent.depth + 1,
            ordinal: self.agents_started().saturating_add(1),
            label,
            task: arguments.task,
            agent,
            lineage,
            model: model.unwrap_or_else(|| parent.model.clone()),
            thinking: arguments.thinking.or(other_agent.and_then(|agent| agent.thinking)).or(parent.thinking),
            settings: parent.settings.clone(),
            timeout_ms: timeout.into_iter().flatten().min().map(crate::time::millis),
            stays_open: false,
            created_at: self.situation.now,
        };
        Ok(Spec { model: catalog.check(&spec)?, ..spec })
    }
}
