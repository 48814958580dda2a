//! What the gateway runs, from the config, at its start and at each reload.

use broodline::app::{App, Instance, unusable_agents};
use broodline::async_trait;
use broodline::gateway::{Link, Offer, Plan, Planner};
use futures_util::FutureExt;

use super::desk::Desk;

pub(super) struct FromConfig {
    pub(super) app: App,
    pub(super) desk: Desk,
    /// For `broodline nodes`.
    pub(super) label: String,
}

#[async_trait]
impl Planner for FromConfig {
    async fn plan(&self, link: &Link) -> Result<Plan, String> {
        let config = self.app.reload_config().map_err(|error| error.to_string())?;
        let channels = config.channels().map_err(|error| error.to_string())?;
        let is_shared = self.app.is_shared().map_err(|error| error.to_string())?;
        let model_of = |agent: &str| config.model_of(agent).filter(|_| !config.is_outside(agent));
        let offer = Offer {
            file: config.file().map(Into::into),
            agents: config.agent_names().map(|agent| (agent.into(), model_of(agent))).collect(),
            faults: unusable_agents(&config)
                .into_iter()
                .map(|(agent, why)| (agent, why.to_string()))
                .collect(),
            keys: Vec::new(),
            limits: if is_shared { config.node_limits() } else { config.gateway_limits() },
            hint: None,
            listen: config.listen(),
        };
        let (link, desk, has_channels) = (link.clone(), self.desk.clone(), config.has_channels());
        let builder = self
            .app
            .instance(config)
            .decorate_agents(move |agent| link.equip(agent, has_channels))
            .on_notice(move |notice| desk.print(notice))
            .serve(&self.label);
        let chores = Box::new(|instance: Instance| async move { instance.run_background().await }.boxed());
        Ok(Plan { builder, offer, channels, chores })
    }
}
