use std::collections::BTreeMap;

use broodline::Settings;
use parking_lot::Mutex;

use crate::config::{Config, Source};

/// Which stored trees and jobs are this config's. A folder stands for whichever config it has now.
pub(super) struct Scope {
    own: Source,
    known: Mutex<BTreeMap<Source, bool>>,
}

impl Scope {
    pub(super) fn new(config: &Config) -> Self {
        Self { own: config.source.clone(), known: Mutex::default() }
    }

    pub(super) fn covers(&self, settings: &Settings) -> bool {
        let real = |source: &Source| source.setting().1.canonicalize().ok();
        let is_own = |source: &Source| {
            *source == self.own
                || Config::load(source).is_ok_and(|config| real(&config.source) == real(&self.own))
        };
        Source::stored_in(settings)
            .is_some_and(|source| *self.known.lock().entry(source).or_insert_with_key(is_own))
    }
}
