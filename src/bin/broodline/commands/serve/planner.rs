//! What the gateway runs, from the config, at its start and at each reload.

use std::collections::BTreeMap;
use std::sync::Arc;

use broodline::config::{Config, Providers};
use broodline::gateway::{Backlog, Link, Offer, Plan, Planner};
use broodline::store::Postgres;
use broodline::{Settings, async_trait};
use futures_util::FutureExt;

use super::chores::Chores;
use super::desk::Desk;
use crate::places::Places;
use crate::scope::Scope;
use crate::stop::Stop;

pub(super) struct FromConfig {
    pub(super) places: Places,
    pub(super) desk: Desk,
    /// For `broodline nodes`.
    pub(super) label: String,
}

#[async_trait]
impl Planner for FromConfig {
    async fn plan(&self, link: &Link) -> Result<Plan, String> {
        let config = self.places.load_config(None).map_err(|error| error.to_string())?;
        let (places, plain) = (&self.places, |stop: Stop| stop.to_string());
        if config.database(places.store.as_deref())?.as_ref() != places.database().map_err(plain)? {
            return Err("another `store` or `lease` takes a restart".into());
        }
        if places.state.is_none() && config.state.as_ref().is_some_and(|state| state != places.folder()) {
            return Err("another `state` takes a restart".into());
        }
        let (heartbeat, channels) = (config.heartbeat()?, config.channels()?);
        let (database, equip) =
            (places.connect().await.map_err(plain)?, |agent| link.equip(agent, config.has_channels()));
        let builder = places.builder_on(database.clone()).map_err(plain)?;
        let builder = places.equip(builder, &config, None, Some(&equip)).await.map_err(plain)?;
        let (builder, scope) = match &database {
            Some(database) => {
                database.join(&self.label).await.map_err(|error| error.to_string())?;
                let scope = Arc::new(Scope::of_a_node(&config));
                let own = Arc::clone(&scope);
                (builder.restore(true).node(true).take_over_if(move |root| own.check(&root.settings)), scope)
            }
            None => (builder, Arc::new(Scope::new(&config))),
        };
        let offer = offer(&config, Arc::clone(&scope), database)?;
        let (chores, listener) = Chores::new(
            config,
            scope,
            heartbeat,
            self.desk.clone(),
            offer.faults.values().cloned().collect(),
        );
        let chores = Box::new(|supervisor| chores.run(supervisor).boxed());
        Ok(Plan { builder: builder.on_event(listener), offer, channels, chores })
    }
}

fn offer(config: &Config, scope: Arc<Scope>, database: Option<Postgres>) -> Result<Offer, String> {
    let (providers, mut agents, mut faults) = (Providers::new(config), BTreeMap::new(), BTreeMap::new());
    for agent in config.agent_names() {
        let is_outside = config.outside_of(agent).is_some();
        let model = config.model_of(agent).filter(|_| !is_outside);
        let fault = match &model {
            Some(name) => providers
                .model(name, &Settings::new())
                .err()
                .map(|cause| format!("cannot use `{name}`: {cause}")),
            None => (!is_outside).then(|| "has no model; set `model` in the config".into()),
        };
        faults.extend(fault.map(|fault| (agent.to_owned(), format!("the agent `{agent}` {fault}"))));
        agents.insert(agent.to_owned(), model);
    }
    let keys_of = |name: String| {
        Some((name.clone(), providers.provider(&name, &Settings::new()).ok()?.key_list().clone()))
    };
    Ok(Offer {
        file: config.source.file().map(Into::into),
        agents,
        faults,
        settings: config
            .agent_names()
            .map(|agent| Ok((agent.into(), config.root_settings(agent)?)))
            .collect::<Result<_, String>>()?,
        covers: Arc::new(move |settings| scope.covers(settings)),
        keys: config.providers_in_use().into_iter().filter_map(keys_of).collect(),
        limits: if database.is_some() { config.node_limits() } else { config.gateway_limits() },
        hint: None,
        listen: config.listen(),
        backlog: database.map(backlog),
    })
}

/// A count that fails refuses nothing: storing the task waits for the database, as every write does.
fn backlog(database: Postgres) -> Backlog {
    Arc::new(move |most| {
        let database = database.clone();
        Box::pin(async move {
            database.backlog(most).await.unwrap_or_else(|error| {
                tracing::warn!(%error, "cannot count the trees that wait for a node");
                0
            })
        })
    })
}
