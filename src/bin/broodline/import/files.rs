//! The files that an import writes. Each appears whole or not at all, and none replaces another.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use broodline::config::{self, Config, Source};

use super::folders::{COPIES, FolderCopy};
use super::{Fault, Report};

const HEADING: &str = "# Written by `broodline import openclaw`. It is yours to change.\n";

#[derive(Clone)]
pub(crate) struct Destination {
    pub(crate) config: PathBuf,
    state: PathBuf,
    /// How a config names the state directory.
    state_as_named: PathBuf,
}

pub(super) struct Files {
    to: Destination,
    pub(super) config: Option<String>,
    keys: BTreeMap<String, String>,
    copies: Vec<FolderCopy>,
}

impl Destination {
    pub(crate) fn new(config: &Path, state: &Path, state_as_named: &Path) -> Result<Self, Fault> {
        // A config that is a link has its paths relative to the link.
        let config = std::path::absolute(config).map_err(Fault::of(config))?;
        let folder = resolved(config.parent().unwrap_or(&config))?;
        Ok(Self {
            config: folder.join(config.file_name().unwrap_or_default()),
            state: resolved(state)?,
            state_as_named: resolved(state_as_named)?,
        })
    }

    pub(super) fn folder(&self) -> &Path {
        self.config.parent().unwrap_or(&self.config)
    }

    pub(super) fn keys(&self) -> PathBuf {
        broodline::app::keys_dir(&self.state)
    }

    pub(super) fn keys_as_written(&self) -> Result<String, Fault> {
        self.written(&broodline::app::keys_dir(&self.state_as_named))
    }

    /// As the config names it.
    pub(super) fn written(&self, path: &Path) -> Result<String, Fault> {
        let text = path.strip_prefix(self.folder()).unwrap_or(path).to_str();
        let text = text.ok_or_else(|| Fault::new(path, "this path is not UTF-8; rename it"))?;
        Ok(if text.is_empty() { "." } else { text }.into())
    }

    pub(super) fn keep_out_of(&self, source: &Path) -> Result<(), Fault> {
        for path in [&self.config, &self.state, &self.folder().join(COPIES)] {
            if resolved(path)?.starts_with(source) {
                let cause =
                    "this is in the folder to import, which must not change; run the command in another";
                return Err(Fault::new(path, cause));
            }
        }
        Ok(())
    }

    fn shown(&self, path: &Path) -> String {
        let here = std::env::current_dir().unwrap_or_default();
        path.strip_prefix(here).unwrap_or(path).display().to_string()
    }
}

impl Files {
    pub(super) fn new(
        to: Destination,
        config: Option<String>,
        keys: BTreeMap<String, String>,
        copies: Vec<FolderCopy>,
    ) -> Result<Self, Fault> {
        let config = config.map(|text| format!("{HEADING}{text}"));
        if let Some(text) = &config {
            let mut trial = tempfile::NamedTempFile::new().map_err(Fault::of(&std::env::temp_dir()))?;
            trial.write_all(text.as_bytes()).map_err(Fault::of(&std::env::temp_dir()))?;
            Config::load(&Source::File(trial.path().into())).map_err(|error| {
                let cause = match error {
                    config::Error::Invalid { message, .. } => message,
                    config::Error::Unreadable { cause, .. } => cause.to_string(),
                    other => other.to_string(),
                };
                Fault::new(&to.config, format!("what OpenClaw's config comes to would not load: {cause}"))
            })?;
        }
        Ok(Self { to, config, keys, copies })
    }

    /// The config comes last, so that all it names is there.
    /// Whether a config of the user's own stays in the place of this one.
    pub(super) fn write(&self, report: &mut Report) -> Result<bool, Fault> {
        for copy in &self.copies {
            let is_new = !copy.to.exists();
            if is_new && !report.is_dry {
                copy.make(report)?;
            }
            report.count(is_new, format!("the folder {}", self.to.shown(&copy.to)));
        }
        let folder = self.to.keys();
        if !self.keys.is_empty() && !report.is_dry && !folder.join(".gitignore").exists() {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(Fault::of(&folder))?;
            create(&folder.join(".gitignore"), "*\n", 0o600).map_err(Fault::of(&folder))?;
        }
        for (name, key) in &self.keys {
            if !self.put("the key", &folder.join(name), &format!("{key}\n"), 0o600, report)? {
                report.leave(format!("the key {name}"), "its file here holds another, which stays");
            }
        }
        let Some(text) = &self.config else { return Ok(false) };
        let differs = !self.put("the config", &self.to.config, text, 0o644, report)?;
        if differs {
            let (kept, beside) =
                (self.to.shown(&self.to.config), self.to.config.with_extension("openclaw.toml"));
            let advice = match self.put("the config", &beside, text, 0o644, report)? {
                true => format!("take what you want from {}", self.to.shown(&beside)),
                false => format!("remove {} to have it written there anew", self.to.shown(&beside)),
            };
            report.warn(format!(
                "{kept} differs, and stays as it is. Sessions and jobs go on under its models and tool policy; {advice}"
            ));
        }
        Ok(differs)
    }

    /// Whether the file has this text now, or would have.
    fn put(
        &self,
        what: &str,
        path: &Path,
        text: &str,
        mode: u32,
        report: &mut Report,
    ) -> Result<bool, Fault> {
        let is_new = path.symlink_metadata().is_err();
        if !is_new && fs::read(path).map_err(Fault::of(path))? != text.as_bytes() {
            return Ok(false);
        }
        if is_new && !report.is_dry {
            create(path, text, mode).map_err(Fault::of(path))?;
        }
        report.count(is_new, format!("{what} {}", self.to.shown(path)));
        Ok(true)
    }
}

fn create(path: &Path, text: &str, mode: u32) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    Ok(draft.persist_noclobber(path).map(drop)?)
}

/// Absolute, and with no link in as much of it as exists.
fn resolved(path: &Path) -> Result<PathBuf, Fault> {
    let path = std::path::absolute(path).map_err(Fault::of(path))?;
    let real = path.ancestors().find_map(|start| {
        Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?).components().collect())
    });
    Ok(real.unwrap_or(path))
}
