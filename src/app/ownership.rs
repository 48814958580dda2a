//! Which of a store's trees and jobs an instance may run. A tree must never run under another config's policy.

use std::collections::BTreeMap;
use std::path::Path;

use parking_lot::Mutex;

use super::assemble::providers::BASE_URL_PREFIX;
use crate::Settings;
use crate::config::{Config, PolicyDigest, Source};
use crate::tools::Workspace;

pub(super) enum Ownership {
    /// There is no config, so every tree is this instance's.
    All,
    /// The trees that were started with this config. A stored directory stands for whichever config it has now.
    SameConfig { own: Source, is_own: Mutex<BTreeMap<Source, bool>> },
    /// A node cannot read other machines' configs, so it runs a tree if the tree's policy digest equals its own.
    SamePolicy(PolicyDigest),
}

/// Why a tree or a job is left to another process.
#[derive(Debug, thiserror::Error)]
pub(super) enum NotOwned {
    #[error("it has another config")]
    OtherConfig,
    #[error("its command had other agents, limits or tool rules than this node")]
    OtherPolicy,
    #[error("it has a --base-url, where this node's keys must not go")]
    OwnBaseUrl,
    #[error("this node lacks its workspace, {0}")]
    NoWorkspace(String),
}

impl Ownership {
    pub(super) fn same_config(config: &Config) -> Self {
        Self::SameConfig { own: config.source.clone(), is_own: Mutex::default() }
    }

    pub(super) fn check(&self, settings: &Settings) -> Result<(), NotOwned> {
        match self {
            Self::All => Ok(()),
            Self::SameConfig { own, is_own } => {
                let source = Source::stored_in(settings).ok_or(NotOwned::OtherConfig)?;
                let is_own = *is_own.lock().entry(source).or_insert_with_key(|source| leads_to(source, own));
                if is_own { Ok(()) } else { Err(NotOwned::OtherConfig) }
            }
            Self::SamePolicy(digest) => check_on_node(digest, settings),
        }
    }
}

/// Whether loading `source` gives the config at `own`.
fn leads_to(source: &Source, own: &Source) -> bool {
    let real_path = |source: &Source| source.setting().1.canonicalize().ok();
    source == own || Config::load(source).is_ok_and(|config| real_path(&config.source) == real_path(own))
}

fn check_on_node(digest: &PolicyDigest, settings: &Settings) -> Result<(), NotOwned> {
    if settings.get(PolicyDigest::SETTING).is_some_and(|stored| !stored.is_empty() && *stored != digest.0) {
        Err(NotOwned::OtherPolicy)
    } else if settings.keys().any(|name| name.starts_with(BASE_URL_PREFIX)) {
        Err(NotOwned::OwnBaseUrl)
    } else if let Some(dir) = settings.get(Workspace::SETTING).filter(|dir| !Path::new(dir).is_dir()) {
        Err(NotOwned::NoWorkspace(dir.clone()))
    } else {
        Ok(())
    }
}
