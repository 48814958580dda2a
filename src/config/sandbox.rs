//! `[sandbox]` and `[check]`.

use std::collections::BTreeSet;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::Config;
use super::values::{Size, Span, any_case, one_or_many};
use crate::sandbox::{Docker, DockerScope, Network, Quota, Sandbox, Ssh};
use crate::tools::Workspace;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct SandboxTable {
    #[serde(deserialize_with = "any_case")]
    backend: Option<Backend>,
    #[serde(deserialize_with = "any_case")]
    network: Option<Network>,
    #[serde(deserialize_with = "one_or_many")]
    pub(super) read: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    pub(super) write: Vec<String>,
    #[serde(deserialize_with = "hidden_entries")]
    hide: Vec<String>,
    timeout: Option<Span>,
    memory: Option<Size>,
    cpus: Option<f64>,
    docker: Option<DockerTable>,
    ssh: Option<SshTable>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct CheckTable {
    timeout: Option<Span>,
    memory: Option<Size>,
    cpus: Option<f64>,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "lowercase")]
pub(super) enum Backend {
    #[default]
    Auto,
    None,
    Namespaces,
    Landlock,
    #[serde(alias = "bwrap")]
    Bubblewrap,
    Docker,
    Ssh,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct DockerTable {
    image: String,
    #[serde(default, deserialize_with = "any_case")]
    scope: Option<DockerScope>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct SshTable {
    host: String,
    folder: String,
    #[serde(default)]
    arguments: Vec<String>,
}

impl Config {
    pub(super) fn backend_of(&self, agent: &str) -> Backend {
        self.agents.get(agent).and_then(|table| table.sandbox).or(self.sandbox.backend).unwrap_or_default()
    }

    pub(super) fn backends(&self) -> BTreeSet<Backend> {
        self.agent_tables().map(|(name, _)| self.backend_of(name)).collect()
    }

    /// Each that an agent uses, with whether it was left to choose.
    pub fn sandboxes(&self) -> Result<Vec<(Sandbox, bool)>, String> {
        self.backends()
            .into_iter()
            .map(|backend| Ok((self.sandbox_on(backend)?, backend == Backend::Auto)))
            .collect()
    }

    pub(super) fn sandbox_on(&self, backend: Backend) -> Result<Sandbox, String> {
        let (table, check) = (&self.sandbox, &self.check);
        let sandbox = match backend {
            Backend::Auto => Sandbox::auto(),
            Backend::None => Sandbox::none(),
            Backend::Bubblewrap => Sandbox::bubblewrap(),
            #[cfg(target_os = "linux")]
            Backend::Landlock => Sandbox::landlock(),
            #[cfg(not(target_os = "linux"))]
            Backend::Landlock => return Err("the sandbox landlock needs Linux".into()),
            #[cfg(target_os = "linux")]
            Backend::Namespaces => Sandbox::namespaces(),
            #[cfg(not(target_os = "linux"))]
            Backend::Namespaces => return Err("the sandbox namespaces needs Linux".into()),
            Backend::Docker => {
                let DockerTable { image, scope } =
                    table.docker.as_ref().ok_or("the sandbox docker needs an `image` in [sandbox.docker]")?;
                Sandbox::docker(Docker::new(image).scope(scope.unwrap_or_default()))
            }
            Backend::Ssh => {
                let SshTable { host, folder, arguments } = table
                    .ssh
                    .as_ref()
                    .ok_or("the sandbox ssh needs a `host` and a `folder` in [sandbox.ssh]")?;
                Sandbox::ssh(Ssh::new(host, folder).arguments(arguments))
            }
        };
        let sandbox = table.read.iter().map(|path| self.path(path)).fold(sandbox, Sandbox::read);
        let sandbox = table.write.iter().map(|path| self.path(path)).fold(sandbox, Sandbox::write);
        Ok(sandbox
            .network(table.network.unwrap_or_default())
            .quota(quota(Quota::COMMAND, table.timeout, table.memory, table.cpus)?)
            .check_quota(quota(Quota::CHECK, check.timeout, check.memory, check.cpus)?))
    }

    /// Adds what `[sandbox] hide` names. A plain path is found from the config, as every other is. It is a pattern too,
    /// so that it holds in every workspace and worktree.
    pub fn with_hidden(&self, mut workspace: Workspace) -> Result<Workspace, String> {
        for entry in &self.sandbox.hide {
            if is_relative(entry) {
                workspace =
                    workspace.hide_matching(entry).map_err(|cause| format!("[sandbox] hide: {cause}"))?;
            }
            let path = self.path(entry);
            let is_in_workspace = self.agent_names().all(|agent| {
                self.workspace_of(agent).is_ok_and(|root| is_relative(entry) && root.join(entry) == path)
            });
            if !is_glob(entry) && !is_in_workspace {
                workspace = workspace.hide(path);
            }
        }
        Ok(workspace)
    }

    /// A sandbox can open only what exists.
    pub fn missing_openings(&self) -> impl Iterator<Item = String> {
        let missing = self
            .sandbox
            .read
            .iter()
            .chain(&self.sandbox.write)
            .map(|path| self.path(path))
            .filter(|path| !path.exists());
        missing.map(|path| {
            format!("[sandbox] opens {}, which does not exist, so commands do not get it", path.display())
        })
    }
}

fn hidden_entries<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let entries = one_or_many(from)?;
    for entry in &entries {
        if matches!(entry.trim().trim_end_matches('/'), "" | ".") {
            return Err(D::Error::custom(format!("`{entry}` names no file or folder to hide")));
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

fn is_relative(entry: &str) -> bool {
    !["/", "~/", "$HOME/", "${HOME}/", "../"].iter().any(|start| entry.trim().starts_with(start))
}

fn is_glob(entry: &str) -> bool {
    entry.contains(['*', '?', '['])
}

fn quota(
    mut quota: Quota,
    timeout: Option<Span>,
    memory: Option<Size>,
    cpus: Option<f64>,
) -> Result<Quota, String> {
    quota.timeout = timeout.map_or(quota.timeout, Span::or_endless);
    quota.memory = memory.map_or(quota.memory, |size| size.0);
    quota.cpus =
        Some(cpus.unwrap_or(quota.cpus)).filter(|cpus| *cpus >= 0.0).ok_or("`cpus` cannot be below 0")?;
    Ok(quota)
}
