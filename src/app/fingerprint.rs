//! Recognising the root that an interrupted command had started, so that the same command can go on with it.

use serde_json::{Value, json};

use super::{Error, Launch};
use crate::{Row, Spawn, Supervisor};

const SETTING: &str = "broodline.fingerprint";

/// Stands for all that a command gives its root. Two roots with the same one would make the same change twice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fingerprint(String);

impl Fingerprint {
    /// `request` is the task, with every option that the launch does not have.
    pub fn new(launch: &Launch, request: &Value) -> Self {
        let identity = json!([launch.agent, launch.model(), launch.settings, request]);
        Self(sha1_smol::Sha1::from(identity.to_string()).hexdigest())
    }

    /// Marks the root that this spawn starts.
    pub fn attach_to(&self, spawn: Spawn) -> Spawn {
        spawn.setting(SETTING, &self.0)
    }

    /// A marked root that is unfinished, and that no process runs.
    pub async fn find_orphan(&self, supervisor: &Supervisor) -> Result<Option<Row>, Error> {
        Ok(supervisor
            .orphans()
            .await?
            .into_iter()
            .find(|root| root.spec.settings.get(SETTING) == Some(&self.0)))
    }
}
