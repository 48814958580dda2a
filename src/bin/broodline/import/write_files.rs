//! Writing the config, the keys and the copied directories. Each is created atomically, and none replaces another.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use broodline::config::{self, Config, Source};

use super::config::workspaces::DirectoryCopy;
use super::destination::Destination;
use super::error::Error;
use super::report::Report;

const HEADING: &str = "# Written by `broodline import openclaw`. It is yours to change.\n";

pub(crate) struct Files {
    to: Destination,
    pub(super) config: Option<String>,
    keys: BTreeMap<String, String>,
    copies: Vec<DirectoryCopy>,
}

impl Files {
    pub(super) fn new(
        to: Destination,
        config: Option<String>,
        keys: BTreeMap<String, String>,
        copies: Vec<DirectoryCopy>,
    ) -> Result<Self, Error> {
        let config = config.map(|text| format!("{HEADING}\n{text}"));
        if let Some(text) = &config {
            let mut trial = tempfile::NamedTempFile::new().map_err(Error::of(&std::env::temp_dir()))?;
            trial.write_all(text.as_bytes()).map_err(Error::of(&std::env::temp_dir()))?;
            Config::load(&Source::File(trial.path().into())).map_err(|error| {
                let cause = match error {
                    config::Error::Invalid { message, .. } => message,
                    config::Error::Unreadable { cause, .. } => cause.to_string(),
                    other => other.to_string(),
                };
                Error::new(&to.config, format!("the translated config would not load: {cause}"))
            })?;
        }
        Ok(Self { to, config, keys, copies })
    }

    /// Writes the config last, so that everything it names exists. Returns whether the user's own config is kept
    /// instead.
    pub(crate) fn write(&self, report: &mut Report) -> Result<bool, Error> {
        for copy in &self.copies {
            let is_new = !copy.to.exists();
            if is_new && !report.is_dry {
                copy.create(report)?;
            }
            report.record(is_new, format!("the directory {}", self.to.display(&copy.to)));
        }
        let directory = self.to.keys();
        if !self.keys.is_empty() && !report.is_dry && !directory.join(".gitignore").exists() {
            let created = DirBuilder::new().recursive(true).mode(0o700).create(&directory);
            created.map_err(Error::of(&directory))?;
            create(&directory.join(".gitignore"), "*\n", 0o600).map_err(Error::of(&directory))?;
        }
        for (name, key) in &self.keys {
            if !self.create_once("the key", &directory.join(name), &format!("{key}\n"), 0o600, report)? {
                report.skip(format!("the key {name}"), "its file here holds another, which stays");
            }
        }
        let Some(text) = &self.config else { return Ok(false) };
        let differs = !self.create_once("the config", &self.to.config, text, 0o644, report)?;
        if differs {
            let kept = self.to.display(&self.to.config);
            let beside = self.to.config.with_extension("openclaw.toml");
            let advice = if self.create_once("the config", &beside, text, 0o644, report)? {
                format!("take what you want from {}", self.to.display(&beside))
            } else {
                format!("remove {} to have it written there anew", self.to.display(&beside))
            };
            report.warn(format!(
                "{kept} differs, and stays as it is. Sessions and jobs go on under its models and tool policy; {advice}"
            ));
        }
        Ok(differs)
    }

    /// Creates the file if it is missing. Returns whether it now has this text, or would have in a real run.
    fn create_once(
        &self,
        what: &str,
        path: &Path,
        text: &str,
        mode: u32,
        report: &mut Report,
    ) -> Result<bool, Error> {
        let is_new = path.symlink_metadata().is_err();
        if !is_new && fs::read(path).map_err(Error::of(path))? != text.as_bytes() {
            return Ok(false);
        }
        if is_new && !report.is_dry {
            create(path, text, mode).map_err(Error::of(path))?;
        }
        report.record(is_new, format!("{what} {}", self.to.display(path)));
        Ok(true)
    }
}

fn create(path: &Path, text: &str, mode: u32) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    fs::create_dir_all(directory)?;
    let mut temporary =
        tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(directory)?;
    temporary.write_all(text.as_bytes())?;
    temporary.as_file().sync_all()?;
    Ok(temporary.persist_noclobber(path).map(drop)?)
}
