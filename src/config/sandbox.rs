//! `[sandbox]` and `[check]`, and what agents are kept from.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use broodline::sandbox::{Docker, DockerScope, Network, Quota, Sandbox, Ssh};
use broodline::store::Sqlite;
use broodline::tools::Workspace;
use serde::Deserialize;

use super::values::{Size, Span, any_case, one_or_many};
use super::{Config, FILE_NAME};

/// Below the home folder. They are out of reach anyway, unless the workspace or an opened folder holds them.
const CREDENTIALS: [&str; 12] = [
    ".ssh",
    ".aws",
    ".gnupg",
    ".kube",
    ".docker",
    ".netrc",
    ".git-credentials",
    ".npmrc",
    ".pypirc",
    ".config/gh",
    ".config/gcloud",
    ".cargo/credentials.toml",
];

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct SandboxTable {
    #[serde(deserialize_with = "any_case")]
    backend: Option<Backend>,
    #[serde(deserialize_with = "any_case")]
    network: Option<Network>,
    #[serde(deserialize_with = "one_or_many")]
    read: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    write: Vec<String>,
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
    pub(crate) fn sandboxes(&self) -> Result<Vec<(Sandbox, bool)>, String> {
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

    /// A sandbox can open only what exists.
    pub(crate) fn missing_openings(&self) -> impl Iterator<Item = String> {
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

    /// A path in the config, which may begin with `~/`.
    pub(super) fn path(&self, written: &str) -> PathBuf {
        let in_home = ["~", "$HOME", "${HOME}"]
            .iter()
            .find_map(|home| Path::new(written.trim()).strip_prefix(home).ok());
        let in_home = in_home.zip(std::env::home_dir());
        in_home.map_or_else(|| self.source.folder().join(written.trim()), |(rest, home)| home.join(rest))
    }

    /// An agent that could write a config, or git's, could lift its own limits or have a command run unasked.
    pub(crate) fn guarded_workspace(&self, store: &Path) -> Workspace {
        let secrets = self.secrets();
        let holds_key = |config: &&PathBuf| {
            std::fs::read_to_string(config)
                .is_ok_and(|text| secrets.iter().any(|key| key.len() >= 8 && text.contains(key)))
        };
        let configs: Vec<_> =
            self.source.file().map(Into::into).into_iter().chain(Self::users_file()).collect();
        let opened: Vec<_> =
            self.sandbox.read.iter().chain(&self.sandbox.write).map(|path| self.path(path)).collect();
        let credentials =
            std::env::home_dir().into_iter().flat_map(|home| CREDENTIALS.map(|name| home.join(name)));
        let hidden = Sqlite::files(store)
            .into_iter()
            .chain(self.secret_files())
            .chain(store.parent().map(super::token_file))
            .chain(store.parent().map(super::keys_folder).filter(|folder| folder.exists()))
            .chain(store.parent().map(super::memory::index_folder))
            .chain(configs.iter().filter(holds_key).cloned());
        let hidden =
            hidden.chain(credentials.filter(|path| !opened.iter().any(|open| open.starts_with(path))));
        let state = store.parent().into_iter().flat_map(|state| [state.into(), state.join("worktrees")]);
        let read_only = configs.iter().cloned().chain(state).chain(self.scripts());
        let workspace = Workspace::new(".").read_only_name(FILE_NAME).read_only_name(".git");
        hidden.fold(read_only.fold(workspace, Workspace::read_only), Workspace::hide)
    }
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
