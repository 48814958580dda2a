use std::collections::BTreeMap;

use broodline::Settings;
use parking_lot::Mutex;

use crate::config::{Config, Source};

/// Which stored trees and jobs are this config's. A folder stands for whichever config it has now.
pub(super) struct Scope {
    /// A node has none: it cannot read the configs of other machines, and runs all by its own.
    own: Option<Source>,
    known: Mutex<BTreeMap<Source, bool>>,
}

impl Scope {
    pub(super) fn new(config: &Config) -> Self {
        Self { own: Some(config.source.clone()), known: Mutex::default() }
    }

    pub(super) fn of_a_node() -> Self {
        Self { own: None, known: Mutex::default() }
    }

    pub(super) fn is_a_nodes(&self) -> bool {
        self.own.is_none()
    }

    pub(super) fn covers(&self, settings: &Settings) -> bool {
        let Some(own) = &self.own else { return true };
        let real = |source: &Source| source.setting().1.canonicalize().ok();
        let is_own = |source: &Source| {
            source == own || Config::load(source).is_ok_and(|config| real(&config.source) == real(own))
        };
        Source::stored_in(settings)
            .is_some_and(|source| *self.known.lock().entry(source).or_insert_with_key(is_own))
    }
}
