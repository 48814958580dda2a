//! `[cron]` and `[heartbeat]`.

use std::time::Duration;

use serde::Deserialize;

use super::values::parsed;
use super::{Config, MAIN_AGENT, Span};
use crate::Settings;
use crate::schedule::{ActiveHours, Cron, Heartbeat, Zone};
use crate::tools::Workspace;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct CronTable {
    tool: bool,
    max_jobs: Option<usize>,
    min_interval: Option<Span>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct HeartbeatTable {
    every: Option<Span>,
    #[serde(deserialize_with = "parsed")]
    active_hours: Option<ActiveHours>,
    timezone: Option<Zone>,
    prompt: Option<String>,
    agent: Option<String>,
    model: Option<String>,
    session: Option<String>,
}

impl Config {
    pub(super) fn cron_tool(&self) -> Option<Cron> {
        let CronTable { tool, max_jobs, min_interval } = self.cron;
        let cron = max_jobs.into_iter().fold(Cron::default(), Cron::max_jobs);
        tool.then(|| min_interval.into_iter().map(|span| span.0).fold(cron, Cron::min_interval))
    }

    pub fn heartbeat(&self) -> Result<Option<Heartbeat>, String> {
        let is_on = |table: &HeartbeatTable| table.every.is_none_or(|span| span.0 != Duration::ZERO);
        let Some(table) = self.heartbeat.clone().filter(is_on) else { return Ok(None) };
        let agent = table.agent.map_or(MAIN_AGENT.into(), |name| name.to_lowercase());
        self.check_schedulable(&agent, table.model.as_ref())
            .map_err(|cause| format!("[heartbeat]: {cause}"))?;
        let mut heartbeat = Heartbeat::new(&agent, self.workspace_of(&agent)?);
        heartbeat.every = table.every.map_or(heartbeat.every, |span| span.0);
        heartbeat.active_hours = table.active_hours;
        heartbeat.zone = table.timezone.unwrap_or(heartbeat.zone);
        heartbeat.prompt = table.prompt.map_or(heartbeat.prompt, |prompt| prompt.replace("\r\n", "\n"));
        // A session keeps the model of its last task, and a cheap one must not become the user's own unasked.
        let apart = table.model.is_some().then(|| "heartbeat".into());
        heartbeat.session = table.session.or(apart).unwrap_or(heartbeat.session);
        heartbeat.model = table.model;
        heartbeat.settings = self.root_settings(&agent)?;
        Ok(Some(heartbeat))
    }

    /// A key is not needed yet: it may be set only where the jobs run.
    pub fn check_schedulable(&self, agent: &str, model: Option<&String>) -> Result<(), String> {
        let agents: Vec<_> = self.agent_names().collect();
        if !agents.contains(&agent) {
            return Err(format!("there is no agent `{agent}`; the agents are: {}", agents.join(", ")));
        }
        if self.outside_of(agent).is_some() {
            return Ok(());
        }
        let model = model.cloned().or(self.model_of(agent));
        self.split_model(&model.ok_or("no model is set; give one, or set `model` in the config")?).map(drop)
    }

    /// What ties a root to this config and its workspace.
    pub fn root_settings(&self, agent: &str) -> Result<Settings, String> {
        let settings =
            [self.source.setting(), (Workspace::SETTING, &self.workspace_of(agent)?)].map(|(name, path)| {
                let text =
                    path.to_str().ok_or(format!("the path {} is not UTF-8; rename it", path.display()))?;
                Ok((name.into(), text.into()))
            });
        settings.into_iter().chain([Ok((super::RULES_SETTING.into(), String::new()))]).collect()
    }
}
