//! `[cron]` and `[heartbeat]`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::values::{ConfigDuration, parsed};
use crate::schedule::{ActiveHours, Zone};

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CronTable {
    /// Whether to offer the tool.
    pub(crate) tool: bool,
    /// The most jobs that one agent may have.
    pub(crate) max_jobs: Option<usize>,
    /// The shortest time between two runs of a job that the tool adds.
    pub(crate) min_interval: Option<ConfigDuration>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct HeartbeatTable {
    /// The time between two beats. Zero turns the heartbeat off.
    pub(crate) every: Option<ConfigDuration>,
    /// The hours in which it beats, such as 08:00-22:00.
    #[serde(deserialize_with = "parsed")]
    #[schemars(with = "Option<String>")]
    pub(crate) active_hours: Option<ActiveHours>,
    /// The time zone of those hours.
    #[schemars(with = "Option<String>")]
    pub(crate) timezone: Option<Zone>,
    /// The text that comes before HEARTBEAT.md.
    pub(crate) prompt: Option<String>,
    /// The agent whose session it wakes.
    pub(crate) agent: Option<String>,
    /// The model for each beat.
    pub(crate) model: Option<String>,
    /// The name of the session that it wakes.
    pub(crate) session: Option<String>,
}
