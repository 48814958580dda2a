//! `[exec]`, `[web]`, `[browser]` and `[images]`: the settings of the standard tools.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::values::{ConfigDuration, Keyword, Names, Size};
use crate::tools::Ask;

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ExecTable {
    /// Which commands need approval.
    pub(crate) ask: Option<Keyword<Ask>>,
    /// The commands that need no approval.
    pub(crate) allow: Names,
    /// The longest that a command may ask to run.
    pub(crate) timeout: Option<ConfigDuration>,
    /// The most memory that a command may ask for.
    pub(crate) memory: Option<Size>,
    /// More environment variables for commands to inherit.
    pub(crate) pass_env: Names,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct WebTable {
    /// The private hosts and networks that may be reached.
    pub(crate) allow: Names,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct BrowserTable {
    /// Whether to offer the tool.
    pub(crate) enabled: Option<bool>,
    /// The name or the path of Chromium.
    pub(crate) program: Option<String>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ImagesTable {
    /// The model that describes images.
    pub(crate) viewer: Option<String>,
    /// The model that generates images.
    pub(crate) generator: Option<String>,
    /// The size of generated images.
    pub(crate) size: Option<String>,
}
