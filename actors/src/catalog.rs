//! What a supervisor was built with: its agents, models and limits, and the menus that follow.

pub(crate) mod builtin;
mod menu;

use std::collections::BTreeMap;
use std::iter::once;
use std::sync::Arc;

use dashmap::DashMap;

pub(crate) use self::menu::{Handler, Menu};
use crate::secrets::Secrets;
use crate::{Agent, Error, Key, Keys, Limits, Model, Models, Settings, Spec};

#[derive(Default)]
pub(crate) struct Catalog {
    pub(crate) limits: Limits,
    pub(crate) agents: BTreeMap<String, Agent>,
    pub(crate) models: Option<Box<dyn Models>>,
    pub(crate) secrets: Secrets,
    /// By agent, lineage and depth, so that siblings share one prompt and one list of tools.
    menus: DashMap<(String, Vec<String>, u32), Arc<Menu>>,
}

impl Catalog {
    pub(crate) fn agent(&self, name: &str) -> Result<&Agent, Error> {
        self.agents.get(name).ok_or_else(|| Error::UnknownAgent {
            name: name.into(),
            known: self.agents.keys().cloned().collect(),
        })
    }

    /// One of the session's models. Several agents may have one of that name, so its own are asked first.
    pub(crate) fn model(&self, spec: &Spec, name: &str) -> Result<Arc<dyn Model>, Error> {
        let mut own = self.kin(spec).chain(self.agents.values()).flat_map(Agent::models);
        let model = match own.find(|model| model.name() == name) {
            Some(model) => Arc::clone(model),
            None => self.find_model(name, &spec.settings)?,
        };
        self.learn_keys(model.as_ref());
        Ok(model)
    }

    /// The session's agent, and then its ancestors', nearest first.
    fn kin<'a>(&'a self, spec: &'a Spec) -> impl Iterator<Item = &'a Agent> {
        once(&spec.agent).chain(spec.lineage.iter().rev()).filter_map(|name| self.agents.get(name))
    }

    fn find_model(&self, name: &str, settings: &Settings) -> Result<Arc<dyn Model>, Error> {
        let cause = match self.models.as_ref().map(|models| models.find(name, settings)) {
            Some(Ok(model)) => return Ok(model),
            Some(Err(cause)) => self.secrets.redacted(cause.to_string()),
            None => {
                let models = self.agents.values().flat_map(Agent::models);
                format!("the models are: {}", models.map(|model| model.name()).collect::<Vec<_>>().join(", "))
            }
        };
        Err(Error::UnusableModel { name: name.into(), cause })
    }

    pub(crate) fn learn_keys(&self, model: &dyn Model) {
        let keys = model.keys().into_iter().flat_map(Keys::as_slice);
        keys.filter_map(Key::fixed).for_each(|key| self.secrets.learn(key));
    }

    /// Checks that this supervisor has what the session needs, and gives its model's true name.
    pub(crate) fn check(&self, spec: &Spec) -> Result<String, Error> {
        self.agent(&spec.agent)?;
        Ok(self.model(spec, &spec.model)?.name().into())
    }

    pub(crate) fn menu(&self, spec: &Spec) -> Arc<Menu> {
        let key = (spec.agent.clone(), spec.lineage.clone(), spec.depth);
        Arc::clone(&self.menus.entry(key).or_insert_with(|| Arc::new(Menu::new(self, spec))))
    }
}
