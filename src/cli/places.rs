//! The state folder, the store, and supervisors on it.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use broodline::store::{Memory, Postgres, Sqlite};
use broodline::tools::{GitWorktrees, Workspace};
use broodline::{Builder, Row, Supervisor};
use clap::Args;

use super::stop::Stop;
use super::terminal::shell_word;
use crate::config::{Config, Database, Served, Source};

#[derive(Args, Clone, Default)]
pub(super) struct Places {
    /// The config [default: broodline.toml here, else in your config folder]
    #[arg(long, global = true, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// The folder of the store and of this machine's own files [default: .broodline]
    #[arg(long, global = true, value_name = "DIR")]
    pub(super) state: Option<PathBuf>,
    /// A PostgreSQL database to be the store instead, as postgres://USER@HOST/DATABASE
    #[arg(long, global = true, value_name = "URL")]
    pub(super) store: Option<String>,
    /// Worked out once, so that a process keeps to one store whatever becomes of its config.
    #[arg(skip)]
    pub(super) database: OnceLock<Result<Option<Database>, String>>,
}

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

    /// A sentence for whoever finds nothing because they are in the wrong folder.
    pub(super) fn lacking_store(&self) -> Result<String, Stop> {
        Ok(match self.database()?.is_some() || self.store_file().exists() {
            true => String::new(),
            false => {
                format!(" There is no {}; is this the folder that it ran in?", self.store_file().display())
            }
        })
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
        Ok(self.onlooker_builder().await?.start().await?)
    }

    /// An onlooker that holds what it posts to the limits of this tree's config, and keeps its keys out. A config that cannot
    /// be read does not stand in the way of an order.
    pub(super) async fn messenger(&self, session: &Row) -> Result<Supervisor, Stop> {
        let config = self.load_config(Some(session)).unwrap_or_default();
        // It only sees idle sessions out, and has these so that it takes orders for one with a worktree.
        let worktrees = GitWorktrees::new(Workspace::new("."), self.folder().join("worktrees"));
        let builder =
            config.add_hooks(self.onlooker_builder().await?).limits(config.limits()).worktrees(worktrees);
        Ok(config.secrets().into_iter().fold(builder, Builder::secret).start().await?)
    }

    pub(super) async fn onlooker_builder(&self) -> Result<Builder, Stop> {
        match self.database()?.is_some() || self.store_file().exists() {
            true => self.builder().await,
            false => Ok(Supervisor::builder(Memory::new()).restore(false)),
        }
    }

    /// A supervisor that runs what it is given, and no other tree.
    pub(super) async fn runner(&self, config: &Config) -> Result<Supervisor, Stop> {
        Ok(self.runner_builder(config, None).await?.start().await?)
    }

    pub(super) async fn runner_builder(
        &self,
        config: &Config,
        lane: Option<(String, usize)>,
    ) -> Result<Builder, Stop> {
        self.equip(self.builder().await?, config, lane, None).await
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

    pub(super) fn load_config(&self, session: Option<&Row>) -> Result<Config, crate::config::Error> {
        Config::load(&self.config_source(session))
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
