use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use toml::de::DeTable;

use super::Config;
use super::privileged::Privileged;
use crate::Settings;

pub const FILE_NAME: &str = "broodline.toml";
const MAX_BYTES: u64 = 1 << 20;
/// Keys of the top, which land in the last table when they are added at the end of the file.
const OFTEN_APPENDED: [&str; 6] = ["model", "subagent_model", "fallbacks", "state", "store", "workspace"];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the config {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    /// The line itself is not shown, since it may hold a key.
    #[error("{}, line {line}: {fault}", path.display())]
    Invalid { path: PathBuf, line: usize, fault: String },
}

/// Where a config comes from. A tree stores it, so that it resumes under the same rules from any folder.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    File(PathBuf),
    /// The nearest one in this folder's project, or else the user's, or none.
    Folder(PathBuf),
}

impl Default for Source {
    fn default() -> Self {
        Self::Folder(".".into())
    }
}

impl Source {
    const SETTINGS: [&str; 2] = ["broodline.config", "broodline.config_folder"];

    pub fn stored_in(settings: &Settings) -> Option<Self> {
        let [file, folder] = Self::SETTINGS.map(|name| settings.get(name).map(PathBuf::from));
        file.map(Self::File).or(folder.map(Self::Folder))
    }

    pub fn setting(&self) -> (&'static str, &Path) {
        match self {
            Self::File(path) => (Self::SETTINGS[0], path),
            Self::Folder(path) => (Self::SETTINGS[1], path),
        }
    }

    pub fn file(&self) -> Option<&Path> {
        if let Self::File(path) = self { Some(path) } else { None }
    }

    /// What paths in the config are relative to.
    pub(super) fn folder(&self) -> &Path {
        match self {
            Self::File(path) => path.parent().unwrap_or(path),
            Self::Folder(path) => path,
        }
    }

    /// A path in the config, which may begin with `~/`.
    pub(super) fn path(&self, written: impl AsRef<Path>) -> PathBuf {
        let written = written.as_ref();
        let in_home = ["~", "$HOME", "${HOME}"].iter().find_map(|home| written.strip_prefix(home).ok());
        in_home
            .zip(std::env::home_dir())
            .map_or_else(|| self.folder().join(written), |(rest, home)| home.join(rest))
    }
}

impl Config {
    pub(super) fn path(&self, written: &str) -> PathBuf {
        self.source.path(written.trim())
    }

    pub fn load(source: &Source) -> Result<Self, Error> {
        let folder = match source {
            Source::File(path) => return Self::read(path),
            Source::Folder(folder) => folder,
        };
        let unreadable = |cause| Error::Unreadable { path: folder.clone(), cause };
        let folder = std::path::absolute(folder).map_err(unreadable)?;
        let dirs = crate::project::enclosing_dirs(&folder).into_iter();
        let mut candidates = dirs.map(|dir| dir.join(FILE_NAME)).chain(Self::users_file());
        match candidates.find(|path| path.exists()) {
            // Messages name one in the current directory by its name alone.
            Some(path) => {
                Self::read(path.strip_prefix(std::env::current_dir().unwrap_or_default()).unwrap_or(&path))
            }
            None => Ok(Self { source: Source::Folder(folder), ..Self::default() }),
        }
    }

    /// Where a new root of this agent works.
    pub fn workspace_of(&self, agent: &str) -> Result<PathBuf, String> {
        let own = self.agents.get(agent).and_then(|table| table.workspace.as_ref()).map(|it| self.path(it));
        let workspace = own.as_deref().or(self.workspace.as_deref()).unwrap_or(Path::new("."));
        let missing = || {
            format!("the workspace {} is not a folder; mend `workspace` in the config", workspace.display())
        };
        workspace.canonicalize().ok().filter(|found| found.is_dir()).ok_or_else(missing)
    }

    pub(super) fn users_file() -> Option<PathBuf> {
        let folder =
            std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
        Some(
            folder.or_else(|| Some(std::env::home_dir()?.join(".config")))?.join("broodline").join(FILE_NAME),
        )
    }

    fn read(path: &Path) -> Result<Self, Error> {
        let unreadable = |cause| Error::Unreadable { path: path.into(), cause };
        let text = File::open(path)
            .and_then(|file| io::read_to_string(file.take(MAX_BYTES + 1)))
            .map_err(unreadable)?;
        if text.len() as u64 > MAX_BYTES {
            return Err(unreadable(io::Error::other(format!("it is over the limit of {MAX_BYTES} bytes"))));
        }
        let invalid = |offset: usize, fault| {
            let line = text.get(..offset).unwrap_or_default().matches('\n').count() + 1;
            Error::Invalid { path: path.into(), line, fault }
        };
        let mut config: Self = toml::from_str(&text)
            .map_err(|error| invalid(error.span().unwrap_or_default().start, explain(error.message())))?;
        config
            .check_references()
            .map_err(|(keys, fault)| invalid(offset_of(&text, &keys).unwrap_or(0), fault))?;
        config.rules = super::Rules::of(&text);
        config.source = Source::File(std::path::absolute(path).map_err(unreadable)?);
        config.privileged = Privileged::all_in(&text, &config.source);
        config.state = config.state.map(|state| config.source.path(state));
        config.workspace = config.workspace.map(|workspace| config.source.path(workspace));
        config.providers =
            config.providers.into_iter().map(|(name, table)| (name.to_lowercase(), table)).collect();
        config.agents = config.agents.into_iter().map(|(name, table)| (name.to_lowercase(), table)).collect();
        Ok(config)
    }
}

/// Where the last of these nested keys stands.
fn offset_of(text: &str, keys: &[&str]) -> Option<usize> {
    let document = DeTable::parse(text).ok()?;
    let (mut table, mut offset) = (Some(document.get_ref()), None);
    for name in keys {
        let (key, value) = table?.iter().find(|(key, _)| key.get_ref() == name)?;
        (table, offset) = (value.get_ref().as_table(), Some(key.span().start));
    }
    offset
}

/// Serde names an unknown key and then the valid ones, each in backticks.
fn explain(message: &str) -> String {
    let mut names = message.split('`').skip(1).step_by(2);
    let Some(unknown) = names.next().filter(|_| message.starts_with("unknown field")) else {
        let plain = [
            ("unknown variant", "unknown value"),
            ("a nonzero usize", "a positive whole number"),
            ("a nonzero u32", "a positive whole number"),
            ("a nonzero u64", "a positive whole number"),
            ("expected u32", "expected a whole number"),
            ("expected f64", "expected a number"),
        ];
        return plain
            .iter()
            .fold(message.into(), |message: String, (rust, plain)| message.replace(rust, plain));
    };
    unknown_key(unknown, &names.collect::<Vec<_>>())
}

pub(super) fn unknown_key(unknown: &str, valid: &[&str]) -> String {
    // The first measure is good at slips of the fingers, and the second at names cut short.
    let lower = unknown.to_lowercase();
    let likeness = |name: &str| {
        (strsim::damerau_levenshtein(&lower, name) <= 1, (strsim::jaro_winkler(&lower, name) * 1e6) as u32)
    };
    let advice = match valid.iter().max_by_key(|name| likeness(name)).map(|name| (name, likeness(name))) {
        _ if OFTEN_APPENDED.contains(&unknown) => "; it belongs above the first [table].".into(),
        _ if lower.ends_with("key") && valid.contains(&"keys") => "; did you mean `keys`?".into(),
        Some((nearest, (is_slip, alike))) if is_slip || alike >= 750_000 => {
            format!("; did you mean `{nearest}`?")
        }
        _ if let Some(longer) = valid.iter().find(|name| name.split('_').any(|word| word == lower)) => {
            format!("; did you mean `{longer}`?")
        }
        Some((nearest, _)) => format!("; the nearest is `{nearest}`."),
        None => ".".into(),
    };
    format!("unknown key `{unknown}`{advice} The keys here are: {}.", valid.join(", "))
}
