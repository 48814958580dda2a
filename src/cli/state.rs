//! The state folder, and supervisors on the store in it.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use broodline::store::{Memory, Sqlite};
use broodline::tools::{GitWorktrees, Workspace};
use broodline::{Builder, Error, Handle, Row, Supervisor};

use super::arguments::Places;
use super::stop::Stop;
use crate::config::{AGENT, Config, Served, Source};

impl Places {
    pub(super) fn folder(&self) -> &Path {
        self.state.as_deref().unwrap_or(Path::new(".broodline"))
    }

    pub(super) fn store(&self) -> PathBuf {
        self.folder().join("store.db")
    }

    /// A supervisor that reads and posts mail, and runs nothing. It needs no config or key, and
    /// where there is no store it makes none.
    pub(super) async fn onlooker(&self) -> Result<Supervisor, Stop> {
        Ok(self.onlooking()?.start().await?)
    }

    /// An onlooker that holds what it posts to the limits of this tree's config, and keeps its keys out. A config that cannot
    /// be read does not stand in the way of an order.
    pub(super) async fn messenger(&self, session: &Row) -> Result<Supervisor, Stop> {
        let config = Config::load(&self.config_source(Some(session))).unwrap_or_default();
        // It only sees idle sessions out, and has these so that it takes orders for one with a worktree.
        let worktrees = GitWorktrees::new(Workspace::new("."), self.folder().join("worktrees"));
        let builder = config.add_hooks(self.onlooking()?).limits(config.limits()).worktrees(worktrees);
        Ok(config.secrets().into_iter().fold(builder, Builder::secret).start().await?)
    }

    fn onlooking(&self) -> Result<Builder, Stop> {
        let builder = match self.store().exists() {
            true => Supervisor::builder(Sqlite::open(self.store())?),
            false => Supervisor::builder(Memory::new()),
        };
        Ok(builder.restore(false))
    }

    /// A supervisor that runs what it is given, and no other tree.
    pub(super) async fn runner(&self, config: &Config) -> Result<Supervisor, Stop> {
        Ok(self.running(config, None, None).await?.start().await?)
    }

    pub(super) async fn running(
        &self,
        config: &Config,
        lane: Option<(String, usize)>,
        served: Option<&Served<'_>>,
    ) -> Result<Builder, Stop> {
        let cannot = |error| {
            Stop::Failed(format!("cannot set up the state folder {}: {error}", self.folder().display()))
        };
        self.create_folder().map_err(cannot)?;
        let builder = Supervisor::builder(Sqlite::open(self.store())?).restore(false);
        let mut lanes: Vec<_> = config.lanes().chain(lane).collect();
        super::open_files::fit(&mut lanes, served.map_or(0, |_| config.gateway_limits().max_connections));
        let builder = lanes.into_iter().fold(builder, |builder, (name, width)| builder.lane(name, width));
        config.configure(builder, &self.store(), served).await.map_err(Stop::Usage)
    }

    /// Transcripts are private. A folder that holds other things is the user's, and is not hidden from git.
    pub(super) fn create_folder(&self) -> std::io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.folder())?;
        if fs::read_dir(self.folder())?.next().is_none() {
            fs::write(self.folder().join(".gitignore"), "*\n")?;
        }
        Ok(())
    }

    /// The config for a stored tree: the one given, or else the one that it was started with.
    pub(super) fn config_source(&self, session: Option<&Row>) -> Source {
        self.config
            .clone()
            .map(Source::File)
            .or_else(|| Source::stored_in(&session?.spec.settings))
            .unwrap_or_default()
    }

    /// A command to show the user, which finds this store again.
    pub(super) fn command(&self, rest: &str) -> String {
        let state =
            self.state.as_ref().map(|state| format!("--state {} ", shell_word(&state.to_string_lossy())));
        format!("broodline {}{rest}", state.unwrap_or_default())
    }
}

pub(super) fn shell_word(text: &str) -> String {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

pub(super) fn session_key(agent: &str, name: &str) -> String {
    format!("agent:{agent}:{name}")
}

/// Like [`Supervisor::find`], and also by the name that was given to `--session`. The main agent's
/// names come before the start of an id, and other agents' after.
pub(super) async fn find(supervisor: &Supervisor, target: &str) -> Result<Handle, Error> {
    for key in [&session_key(AGENT, target), target] {
        match supervisor.find(key).await {
            Err(Error::UnknownTarget { .. }) => {}
            found => return found,
        }
    }
    let mut named = supervisor.roots().await?;
    named.retain(|root| root.spec.key == session_key(&root.spec.agent, target));
    let (target, examples) = (target.into(), named.iter().map(|root| root.spec.key.clone()).collect());
    match (named.pop(), named.len()) {
        (None, _) => Err(Error::UnknownTarget { target }),
        (Some(root), 0) => Ok(supervisor.handle(root)),
        (_, others) => Err(Error::AmbiguousTarget { target, count: others + 1, examples }),
    }
}
