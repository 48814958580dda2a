//! Preventing privilege escalation through jobs: a job that a session creates gets no more than that session has.

use serde::{Deserialize, Serialize};

use crate::{Budget, Error, SessionId, Settings, Spec, Supervisor};

/// What the session that created a job had, which is the most that the job gets. Its JSON is part of the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct CreatorLimits {
    pub(super) session: SessionId,
    pub(super) model: String,
    pub(super) tools: Vec<String>,
    pub(super) channel: Option<String>,
    pub(super) needs_sandbox: bool,
    pub(super) budget: Budget,
    pub(super) shared_budget: Option<String>,
}

/// What a session, or a run of a job, is able to do.
pub(super) struct Privileges<'a> {
    pub(super) tools: Vec<String>,
    pub(super) needs_sandbox: bool,
    pub(super) budget: Budget,
    pub(super) shared_budget: Option<&'a str>,
}

impl CreatorLimits {
    pub(super) async fn of(supervisor: &Supervisor, root: &Spec) -> Result<Self, Error> {
        Ok(Self {
            session: root.id,
            model: root.model.clone(),
            tools: Privileges::of_session(supervisor, root, root.channel.as_deref()).await?.tools,
            channel: root.channel.clone(),
            needs_sandbox: root.needs_sandbox,
            budget: root.budget,
            shared_budget: root.shared_budget.clone(),
        })
    }

    /// Whether the creator had all these privileges itself.
    pub(super) fn covers(&self, other: &Privileges<'_>) -> bool {
        other.tools.iter().all(|tool| self.tools.contains(tool))
            && (other.needs_sandbox || !self.needs_sandbox)
            && tighter(other.budget, self.budget) == other.budget
            && self.shared_budget.as_deref().is_none_or(|name| other.shared_budget == Some(name))
    }
}

impl<'a> Privileges<'a> {
    /// Returns what a root has for a task from this channel.
    pub(super) async fn of_session(
        supervisor: &Supervisor,
        root: &'a Spec,
        channel: Option<&str>,
    ) -> Result<Self, Error> {
        let mut tools = available_tools(supervisor, &root.agent, &root.model, channel).await?;
        if let Some(only) = &root.tools {
            tools.retain(|tool| only.contains(tool));
        }
        Ok(Self {
            tools,
            needs_sandbox: root.needs_sandbox,
            budget: root.budget,
            shared_budget: root.shared_budget.as_deref(),
        })
    }
}

/// Lists the tools that the policy gives an agent with this model and channel.
pub(super) async fn available_tools(
    supervisor: &Supervisor,
    agent: &str,
    model: &str,
    channel: Option<&str>,
) -> Result<Vec<String>, Error> {
    let mut spawn = supervisor.spawn(agent, "").model(model);
    if let Some(channel) = channel {
        spawn = spawn.channel(channel);
    }
    Ok(spawn.preview(&[]).await?.tools.into_iter().map(|(name, _)| name).collect())
}

/// Returns the lesser of each limit.
pub(super) fn tighter(one: Budget, other: Budget) -> Budget {
    let mut budget = Budget::default();
    budget.max_tokens = least(one.max_tokens, other.max_tokens);
    budget.max_cost = least(one.max_cost, other.max_cost);
    budget.max_agents = least(one.max_agents, other.max_agents);
    budget
}

/// Returns the lesser of the values that are present.
pub(super) fn least<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
    one.into_iter().chain(other).min()
}

/// Leaves out the readable skill directories, which are derived from the other settings for each task.
pub(super) fn stable_settings(settings: &Settings) -> impl Iterator<Item = (&String, &String)> {
    settings.iter().filter(|(name, _)| *name != "workspace.readable")
}
