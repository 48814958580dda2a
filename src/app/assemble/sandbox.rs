//! The sandboxes that `[sandbox]` and `[check]` describe.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use crate::app::warning::Warning;
use crate::config::tables::sandbox::{Backend, Engine};
use crate::config::values::Size;
use crate::config::{Config, ConfigDuration, SettingError};
use crate::sandbox::{Docker, Quota, Sandbox, Ssh};

/// A sandbox for each backend that an agent uses.
pub(in crate::app) fn all(config: &Config) -> Result<BTreeMap<Backend, Sandbox>, SettingError> {
    let backends: BTreeSet<_> = config.agent_names().map(|agent| config.backend_of(agent)).collect();
    backends.into_iter().map(|backend| Ok((backend, build(config, backend)?))).collect()
}

fn build(config: &Config, backend: Backend) -> Result<Sandbox, SettingError> {
    let Config { sandbox: table, check, source, .. } = config;
    let needs = |backend, requirement| SettingError::Sandbox { backend, requirement };
    let mut sandbox = match backend {
        Backend::Auto => Sandbox::auto(),
        Backend::None => Sandbox::none(),
        Backend::Bubblewrap => Sandbox::bubblewrap(),
        #[cfg(target_os = "linux")]
        Backend::Landlock => Sandbox::landlock(),
        #[cfg(not(target_os = "linux"))]
        Backend::Landlock => return Err(needs("landlock", "Linux")),
        #[cfg(target_os = "linux")]
        Backend::Namespaces => Sandbox::namespaces(),
        #[cfg(not(target_os = "linux"))]
        Backend::Namespaces => return Err(needs("namespaces", "Linux")),
        Backend::Docker => {
            let docker =
                table.docker.as_ref().ok_or_else(|| needs("docker", "an `image` in [sandbox.docker]"))?;
            let settings =
                Docker::new(&docker.image).scope(docker.scope.map(|scope| scope.0).unwrap_or_default());
            Sandbox::docker(match docker.engine.map(|engine| engine.0) {
                Some(Engine::Docker) => settings.program("docker"),
                Some(Engine::Podman) => settings.program("podman"),
                None => settings,
            })
        }
        Backend::Ssh => {
            let ssh =
                table.ssh.as_ref().ok_or_else(|| needs("ssh", "a `host` and a `folder` in [sandbox.ssh]"))?;
            Sandbox::ssh(Ssh::new(&ssh.host, &ssh.folder).arguments(&ssh.arguments))
        }
    };
    for path in &table.read {
        sandbox = sandbox.read(source.resolve(path));
    }
    for path in &table.write {
        sandbox = sandbox.write(source.resolve(path));
    }
    Ok(sandbox
        .network(table.network.map(|network| network.0).unwrap_or_default())
        .quota(quota(Quota::COMMAND, table.timeout, table.memory, table.cpus)?)
        .check_quota(quota(Quota::CHECK, check.timeout, check.memory, check.cpus)?))
}

/// `quota`, with each limit that is given in place of its own.
fn quota(
    mut quota: Quota,
    timeout: Option<ConfigDuration>,
    memory: Option<Size>,
    cpus: Option<f64>,
) -> Result<Quota, SettingError> {
    quota.timeout = timeout.map_or(quota.timeout, ConfigDuration::or_unlimited);
    quota.memory = memory.map_or(quota.memory, |size| size.0);
    quota.cpus = cpus.unwrap_or(quota.cpus);
    if quota.cpus >= 0.0 { Ok(quota) } else { Err(SettingError::NegativeCpus) }
}

/// The paths that `read` and `write` open to commands.
pub(super) fn opened_paths(config: &Config) -> impl Iterator<Item = PathBuf> {
    config.sandbox.read.iter().chain(&config.sandbox.write).map(|path| config.source.resolve(path))
}

/// A sandbox can open only what exists.
pub(in crate::app) fn missing_paths(config: &Config) -> impl Iterator<Item = Warning> {
    opened_paths(config).filter(|path| !path.exists()).map(|path| Warning::MissingSandboxPath { path })
}

/// The ways in which commands will be confined otherwise than the config intends.
pub(in crate::app) fn warnings(config: &Config) -> impl Iterator<Item = Warning> {
    let found_none =
        all(config).is_ok_and(|all| all.get(&Backend::Auto).is_some_and(|auto| auto.name().is_none()));
    found_none.then_some(Warning::NoSandbox).into_iter().chain(missing_paths(config))
}
