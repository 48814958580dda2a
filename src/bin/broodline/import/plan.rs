//! Everything that an import will write, translated and validated.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::Value;

use super::config::agents::{Agents, Defaults};
use super::config::key_files::KeyFiles;
use super::config::keys::Keys;
use super::config::providers::Providers;
use super::config::toml_output::TomlOutput;
use super::config::workspaces::Workspaces;
use super::config::{policy, settings};
use super::destination::Destination;
use super::error::Error;
use super::report::Report;
use super::sessions::discover::{self, Session};
use super::sessions::trees;
use super::source::secrets::Secrets;
use super::source::state_dir::StateDir;
use super::write_files::Files;

/// What a state directory holds, in Broodline's terms.
pub(crate) struct Plan {
    pub(super) source: StateDir,
    pub(crate) files: Files,
    pub(super) secrets: Secrets,
    pub(super) providers: Providers,
    pub(super) agents: BTreeMap<String, Defaults>,
    pub(super) default_agent: String,
    pub(super) main_session: String,
    pub(super) jobs: Vec<Value>,
    /// In each tree the root comes first, and a parent before its children.
    pub(super) trees: Vec<Vec<Session>>,
}

impl Plan {
    pub(crate) fn read(directory: &Path, to: &Destination, report: &mut Report) -> Result<Self, Error> {
        let mut source = StateDir::open(directory)?;
        to.check_is_outside(&source.path)?;
        let mut secrets = Secrets::default();
        let (document, variables) = source.config(&mut secrets)?;
        let top = document.top();
        source.apply_agent_dirs(&top)?;
        let auth_stores = source.auth(&mut secrets)?;
        let main_session =
            top.get("session.mainKey").text().map_or("main".into(), |name| name.to_lowercase());
        let trees = trees::build(discover::find(&source, report)?);
        let with_sessions: BTreeSet<_> =
            trees.iter().flatten().map(|session| session.agent.clone()).collect();
        let agents = Agents::read(&top, with_sessions, report);

        let mut output = TomlOutput::default();
        let mut key_files = KeyFiles::new(to.keys_in_config()?);
        let providers = Providers::read(&top, &mut key_files, &mut secrets, &mut output, report);
        let keys = Keys::read(&top, &auth_stores, &variables, &providers, report);
        keys.write(&mut key_files, &mut output);
        for key in key_files.files.values() {
            secrets.learn(key);
        }
        let mut workspaces = Workspaces::new(&source, to);
        let defaults = agents.write(&providers, &keys, &mut workspaces, &mut output, report)?;
        settings::read(&top, &providers, &mut workspaces, &mut output, report)?;
        policy::read(&top, &agents, &providers, &source, &mut output, report)?;
        for setting in document.finish()? {
            report.skip(setting, "settings that have no counterpart here");
        }
        source.report_unread(&workspaces.sources(), report)?;

        let config = (source.has_config || !key_files.files.is_empty()).then(|| output.render(&secrets));
        Ok(Self {
            files: Files::new(to.clone(), config, key_files.files, workspaces.copies)?,
            jobs: source.jobs()?,
            agents: defaults,
            default_agent: agents.default.name,
            source,
            secrets,
            providers,
            main_session,
            trees,
        })
    }

    /// Whether it includes a config. A directory that holds only transcripts has none.
    pub(crate) fn has_config(&self) -> bool {
        self.files.config.is_some()
    }

    pub(crate) fn redacted(&self, text: &str) -> String {
        self.secrets.redacted(text)
    }
}
