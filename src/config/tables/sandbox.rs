//! `[sandbox]` and `[check]`.

use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::config::values::{ConfigDuration, Keyword, Names, Size};
use crate::sandbox::{DockerScope, Network};
use crate::tools::Workspace;

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SandboxTable {
    /// What confines commands.
    pub(crate) backend: Option<Keyword<Backend>>,
    /// Which sessions may reach the network.
    pub(crate) network: Option<Keyword<Network>>,
    /// More paths that commands may read.
    pub(crate) read: Names,
    /// More paths that commands may write.
    pub(crate) write: Names,
    /// More paths and globs to hide from every tool.
    #[serde(deserialize_with = "hidden_entries")]
    pub(crate) hide: Names,
    /// How long a command may run.
    pub(crate) timeout: Option<ConfigDuration>,
    /// How much memory a command may use.
    pub(crate) memory: Option<Size>,
    /// How many processors a command may use.
    pub(crate) cpus: Option<f64>,
    /// Settings for the `docker` backend.
    pub(crate) docker: Option<DockerTable>,
    /// Settings for the `ssh` backend.
    pub(crate) ssh: Option<SshTable>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CheckTable {
    /// How long a check may run.
    pub(crate) timeout: Option<ConfigDuration>,
    /// How much memory a check may use.
    pub(crate) memory: Option<Size>,
    /// How many processors a check may use.
    pub(crate) cpus: Option<f64>,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Backend {
    Auto,
    None,
    Namespaces,
    Landlock,
    #[serde(alias = "bwrap")]
    Bubblewrap,
    Docker,
    Ssh,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct DockerTable {
    /// The container's image.
    pub(crate) image: String,
    /// Whether each session or each agent gets its own container.
    pub(crate) scope: Option<Keyword<DockerScope>>,
    /// The program that runs containers. By default it is the first of the two that is installed.
    pub(crate) engine: Option<Keyword<Engine>>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Engine {
    Docker,
    Podman,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SshTable {
    /// The destination, as `ssh` takes it.
    pub(crate) host: String,
    /// The workspace on that machine.
    pub(crate) folder: String,
    /// More arguments for `ssh`.
    #[serde(default)]
    pub(crate) arguments: Vec<String>,
}

fn hidden_entries<'de, D: Deserializer<'de>>(from: D) -> Result<Names, D::Error> {
    let entries = Names::deserialize(from)?;
    for entry in &entries {
        if matches!(entry.trim().trim_end_matches('/'), "" | ".") {
            return Err(D::Error::custom(format!("`{entry}` names no file or directory to hide")));
        }
        if is_relative(entry) {
            Workspace::new(".").hide_matching(entry).map_err(D::Error::custom)?;
        } else if is_glob(entry) {
            return Err(D::Error::custom(format!(
                "a glob starts from the workspace, and `{entry}` does not"
            )));
        }
    }
    Ok(entries)
}

/// Whether an entry of `hide` stays below the directory that it starts from.
pub(crate) fn is_relative(entry: &str) -> bool {
    !["/", "~/", "$HOME/", "${HOME}/", "../"].iter().any(|start| entry.trim().starts_with(start))
}

pub(crate) fn is_glob(entry: &str) -> bool {
    entry.contains(['*', '?', '['])
}
