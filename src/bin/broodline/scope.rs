use std::collections::BTreeMap;
use std::path::Path;

use broodline::Settings;
use broodline::config::{Config, RULES_SETTING, Rules, Source, base_url_setting};
use broodline::tools::Workspace;
use parking_lot::Mutex;

/// Which stored trees and jobs are this config's.
pub(crate) enum Scope {
    /// A folder stands for whichever config it has now.
    Config { own: Source, known: Mutex<BTreeMap<Source, bool>> },
    /// A node cannot read the configs of other machines. It runs by its own whatever that allows the same of.
    Node(Rules),
}

impl Scope {
    pub(crate) fn new(config: &Config) -> Self {
        Self::Config { own: config.source.clone(), known: Mutex::default() }
    }

    pub(crate) fn of_a_node(config: &Config) -> Self {
        Self::Node(config.rules.clone())
    }

    pub(crate) fn is_a_nodes(&self) -> bool {
        matches!(self, Self::Node(_))
    }

    pub(crate) fn covers(&self, settings: &Settings) -> bool {
        self.check(settings).is_ok()
    }

    /// An error is why it is not.
    pub(crate) fn check(&self, settings: &Settings) -> Result<(), String> {
        match self {
            Self::Node(rules) => check_on_node(rules, settings),
            Self::Config { own, known } => {
                let real = |source: &Source| source.setting().1.canonicalize().ok();
                let is_own = |source: &Source| {
                    source == own
                        || Config::load(source).is_ok_and(|config| real(&config.source) == real(own))
                };
                let source = Source::stored_in(settings);
                source
                    .filter(|source| *known.lock().entry(source.clone()).or_insert_with_key(is_own))
                    .map(drop)
                    .ok_or_else(|| "it has another config".into())
            }
        }
    }
}

fn check_on_node(rules: &Rules, settings: &Settings) -> Result<(), String> {
    if settings.get(RULES_SETTING).is_some_and(|its| !its.is_empty() && *its != rules.0) {
        Err("its command had other agents, limits or tool rules than this node".into())
    } else if settings.keys().any(|name| name.starts_with(&base_url_setting(""))) {
        Err("it has a --base-url, where this node's keys must not go".into())
    } else if let Some(folder) = settings.get(Workspace::SETTING).filter(|it| !Path::new(it).is_dir()) {
        Err(format!("this node lacks its workspace, {folder}"))
    } else {
        Ok(())
    }
}
