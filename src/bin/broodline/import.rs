//! Moving in from OpenClaw. All but the transcripts is read, and found sound, before anything is written.

mod agents;
mod branch;
mod commands;
mod database;
mod document;
mod fault;
mod files;
mod folders;
mod home;
mod includes;
mod jobs;
mod json;
mod keys;
mod messages;
mod policy;
mod providers;
mod report;
mod secrets;
mod sessions;
mod settings;
mod sheet;
mod storing;
mod transcript;
mod trees;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::Value;

use self::agents::Roster;
pub(crate) use self::fault::Fault;
pub(crate) use self::files::Destination;
use self::files::Files;
use self::folders::Folders;
use self::home::Home;
use self::keys::Keys;
use self::providers::Providers;
pub(crate) use self::report::Report;
use self::secrets::Secrets;
use self::sessions::Session;
use self::sheet::Sheet;
pub(crate) use self::storing::Stores;

/// What a state folder holds, in Broodline's terms.
pub(crate) struct Plan {
    home: Home,
    files: Files,
    secrets: Secrets,
    providers: Providers,
    agents: BTreeMap<String, agents::Defaults>,
    default_agent: String,
    main_session: String,
    jobs: Vec<Value>,
    /// In each, the root comes first, and a parent before its children.
    trees: Vec<Vec<Session>>,
}

impl Plan {
    pub(crate) fn read(folder: &Path, to: &Destination, report: &mut Report) -> Result<Self, Fault> {
        let mut home = Home::open(folder)?;
        to.keep_out_of(&home.path)?;
        let (mut secrets, mut sheet) = (Secrets::default(), Sheet::default());
        let (document, variables) = home.config(&mut secrets)?;
        let top = document.top();
        home.follow_agent_folders(&top)?;
        let stores = home.auth(&mut secrets)?;
        let main_session =
            top.get("session.mainKey").text().map_or("main".into(), |name| name.to_lowercase());
        let trees = trees::grow(sessions::find(&home, report)?);
        let named: BTreeSet<_> = trees.iter().flatten().map(|session| session.agent.clone()).collect();
        let roster = Roster::read(&top, named, report);

        let mut keys = Keys::new(to.keys_as_written()?, &variables);
        let providers = Providers::read(&top, &mut keys, &mut secrets, &mut sheet, report);
        keys.read(&top, &stores, &providers, &mut sheet, report);
        keys.files.values().for_each(|key| secrets.learn(key));
        let mut folders = Folders::new(&home, to);
        let agents = roster.describe(&providers, &keys, &mut folders, &mut sheet, report)?;
        settings::read(&top, &providers, &mut folders, &mut sheet, report)?;
        policy::read(&top, &roster, &providers, &home, &mut sheet, report)?;
        for setting in document.finish()? {
            report.leave(setting, "settings that have no counterpart here");
        }
        home.list_unread(&folders.sources(), report)?;

        let config = (home.has_config || !keys.files.is_empty()).then(|| sheet.text(&secrets));
        let files = Files::new(to.clone(), config, keys.files, folders.copies)?;
        let (jobs, default_agent) = (home.jobs()?, roster.default.name.clone());
        Ok(Self { home, files, secrets, providers, agents, default_agent, main_session, jobs, trees })
    }

    /// Whether it comes with a config, as a folder of transcripts alone does not.
    pub(crate) fn has_config(&self) -> bool {
        self.files.config.is_some()
    }

    /// Whether a config of the user's own stays in the place of the imported one.
    pub(crate) fn write_files(&self, report: &mut Report) -> Result<bool, Fault> {
        self.files.write(report)
    }

    pub(crate) fn redacted(&self, text: &str) -> String {
        self.secrets.redacted(text)
    }
}
