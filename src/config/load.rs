use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::Config;

pub(crate) const FILE_NAME: &str = "broodline.toml";
const MAX_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot read the config {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    /// The line itself is not shown, since it may hold a key.
    #[error("{}, line {line}: {fault}", path.display())]
    Invalid { path: PathBuf, line: usize, fault: String },
}

impl Config {
    /// Reads the given file; or else the one in this folder, or the user's, or none.
    pub(crate) fn load(given: Option<&Path>) -> Result<Self, Error> {
        let found =
            || [Some(FILE_NAME.into()), Self::users_file()].into_iter().flatten().find(|path| path.exists());
        given.map(PathBuf::from).or_else(found).map_or_else(|| Ok(Self::default()), |path| Self::read(&path))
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
        let mut config: Self = toml::from_str(&text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            Error::Invalid {
                path: path.into(),
                line: before.matches('\n').count() + 1,
                fault: explain(error.message()),
            }
        })?;
        let path = std::path::absolute(path).map_err(unreadable)?;
        config.workspace =
            config.workspace.zip(path.parent()).map(|(workspace, folder)| folder.join(workspace));
        config.path = Some(path);
        Ok(config)
    }
}

/// Serde names an unknown key and then the valid ones, each in backticks.
fn explain(message: &str) -> String {
    let mut names = message.split('`').skip(1).step_by(2);
    let Some(unknown) = names.next().filter(|_| message.starts_with("unknown field")) else {
        return message.replacen("unknown variant", "unknown value", 1).replace("a nonzero", "a positive");
    };
    let valid: Vec<_> = names.collect();
    let likeness = |name: &str| strsim::jaro_winkler(&unknown.to_lowercase(), name);
    let nearest = valid.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or(&"");
    format!("unknown key `{unknown}`; did you mean `{nearest}`? The keys here are: {}", valid.join(", "))
}
