//! Names in a config that must stand for something: agents, lanes and tools.

use super::load::unknown_key;
use super::{Config, MAIN_AGENT};

/// `map` sets its own width. The config's is for the nodes that help it.
pub const MAP_LANE: &str = "map";
const BUILT_IN_LANES: [&str; 3] = ["main", "subagent", "cron"];

impl Config {
    /// An error has the nested keys at which the fault is.
    pub(super) fn check_references(&self) -> Result<(), (Vec<&str>, String)> {
        let mut agents: Vec<_> = self.agents.keys().map(|name| name.to_lowercase()).collect();
        if !agents.iter().any(|name| name == MAIN_AGENT) {
            agents.push(MAIN_AGENT.into());
        }
        // A lane may have any name, so a misspelt one shows only by nothing using it.
        let mut used: Vec<_> = BUILT_IN_LANES.into();
        used.push(MAP_LANE);
        used.extend(self.agents.values().filter_map(|table| table.lane.as_deref()));
        if let Some(lane) = self.lanes.keys().find(|lane| !used.contains(&lane.as_str())) {
            return Err((
                vec!["lanes", lane],
                format!("{} No agent has this as its `lane`", unknown_key(lane, &used)),
            ));
        }
        for (name, table) in &self.agents {
            if !(1..=64).contains(&name.len())
                || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
            {
                return Err((
                    vec!["agents", name],
                    "an agent's name has 1 to 64 letters, digits, `_` and `-`".into(),
                ));
            }
            if agents.iter().filter(|other| other.eq_ignore_ascii_case(name)).count() > 1 {
                return Err((
                    vec!["agents", name],
                    format!("two agents are named `{name}`, but for letter case"),
                ));
            }
            if let Some(key) = table.key_unfit_for_outside() {
                let fault = format!(
                    "`{key}` does not go with `outside`, whose program has its own model, tools and rights"
                );
                return Err((vec!["agents", name, key], fault));
            }
            let has_width =
                |lane: &&String| BUILT_IN_LANES.contains(&lane.as_str()) || self.lanes.contains_key(*lane);
            if let Some(lane) = table.lane.iter().find(|lane| !has_width(lane)) {
                return Err((
                    vec!["agents", name, "lane"],
                    format!("the lane `{lane}` has no width; give it one under [lanes]"),
                ));
            }
            let is_known = |other: &&String| *other == "*" || agents.contains(&other.to_lowercase());
            if let Some(other) = table.spawns.iter().flatten().find(|other| !is_known(other)) {
                let fault = format!("there is no agent `{other}`; the agents are: {}", agents.join(", "));
                return Err((vec!["agents", name, "spawns"], fault));
            }
        }
        self.check_cluster()?;
        self.check_channels()?;
        self.check_policy()
    }
}
