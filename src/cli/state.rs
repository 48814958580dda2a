//! The state folder, the store, and supervisors on it.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use broodline::store::{Memory, Postgres, Sqlite};
use broodline::tools::{GitWorktrees, Workspace};
use broodline::{Builder, Error, Handle, Row, Supervisor};

use super::arguments::Places;
use super::stop::Stop;
use crate::config::{AGENT, Config, Database, Served, Source};

impl Places {
    pub(super) fn folder(&self) -> &Path {
        self.state.as_deref().unwrap_or(Path::new(".broodline"))
    }

    /// The store, unless that is a [database](Self::database).
    pub(super) fn store_file(&self) -> PathBuf {
        self.folder().join("store.db")
    }

    pub(super) fn database(&self) -> Result<Option<&Database>, Stop> {
        let find = || {
            let config = Config::load_for_store(&self.config_source(None));
            let config = if self.store.is_some() { Ok(config.unwrap_or_default()) } else { config };
            config.map_err(|error| error.to_string())?.database(self.store.as_deref())
        };
        self.database
            .get_or_init(find)
            .as_ref()
            .map(Option::as_ref)
            .map_err(|fault| Stop::Usage(fault.clone()))
    }

    pub(super) async fn connect(&self) -> Result<Option<Postgres>, Stop> {
        let Some(database) = self.database()? else { return Ok(None) };
        Ok(Some(database.connect().await?))
    }

    /// With no agents, and restoring nothing. It makes the store if need be.
    pub(super) async fn builder(&self) -> Result<Builder, Stop> {
        self.builder_on(self.connect().await?)
    }

    pub(super) fn builder_on(&self, database: Option<Postgres>) -> Result<Builder, Stop> {
        let builder = match database {
            Some(database) => Supervisor::builder(database),
            None => {
                self.set_up_folder()?;
                Supervisor::builder(Sqlite::open(self.store_file())?)
            }
        };
        let passwords = self.database()?.into_iter().flat_map(|database| database.passwords.clone());
        Ok(passwords.fold(builder, Builder::secret).restore(false))
    }

    /// A supervisor that reads and posts mail, and runs nothing. It needs no config or key, and
    /// where there is no store it makes none.
    pub(super) async fn onlooker(&self) -> Result<Supervisor, Stop> {
        Ok(self.onlooking().await?.start().await?)
    }

    /// An onlooker that holds what it posts to the limits of this tree's config, and keeps its keys out. A config that cannot
    /// be read does not stand in the way of an order.
    pub(super) async fn messenger(&self, session: &Row) -> Result<Supervisor, Stop> {
        let config = Config::load(&self.config_source(Some(session))).unwrap_or_default();
        // It only sees idle sessions out, and has these so that it takes orders for one with a worktree.
        let worktrees = GitWorktrees::new(Workspace::new("."), self.folder().join("worktrees"));
        let builder = config.add_hooks(self.onlooking().await?).limits(config.limits()).worktrees(worktrees);
        Ok(config.secrets().into_iter().fold(builder, Builder::secret).start().await?)
    }

    pub(super) async fn onlooking(&self) -> Result<Builder, Stop> {
        match self.database()?.is_some() || self.store_file().exists() {
            true => self.builder().await,
            false => Ok(Supervisor::builder(Memory::new()).restore(false)),
        }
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
        self.equip(self.builder().await?, config, lane, served).await
    }

    pub(super) async fn equip(
        &self,
        builder: Builder,
        config: &Config,
        lane: Option<(String, usize)>,
        served: Option<&Served<'_>>,
    ) -> Result<Builder, Stop> {
        self.set_up_folder()?;
        let mut lanes: Vec<_> = config.lanes().chain(lane).collect();
        super::open_files::fit(&mut lanes, served.map_or(0, |_| config.gateway_limits().max_connections));
        let builder = lanes.into_iter().fold(builder, |builder, (name, width)| builder.lane(name, width));
        config.configure(builder, &self.store_file(), served).await.map_err(Stop::Usage)
    }

    fn set_up_folder(&self) -> Result<(), Stop> {
        self.create_folder().map_err(|error| {
            Stop::Failed(format!("cannot set up the state folder {}: {error}", self.folder().display()))
        })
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
        let path = |path: &PathBuf| shell_word(&path.to_string_lossy());
        let database = self.database().ok().flatten();
        let has_password = database.is_some_and(|database| !database.passwords.is_empty());
        let flags = [
            ("config", self.config.as_ref().filter(|_| database.is_some()).map(path)),
            ("state", self.state.as_ref().map(path)),
            (
                "store",
                self.store.as_ref().map(|url| if has_password { "URL".into() } else { shell_word(url) }),
            ),
        ];
        let flags = flags.into_iter().filter_map(|(name, value)| Some(format!("--{name} {} ", value?)));
        format!("broodline {}{rest}", flags.collect::<String>())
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
