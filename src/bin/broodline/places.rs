//! The state folder, the store, and supervisors on it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use broodline::config::{Config, Database, Origin, Served, Source};
use broodline::state::{self, LOCAL_DIR, Project, Record, STORE_FILE, WORKTREES_DIR};
use broodline::store::{Memory, Postgres, Sqlite};
use broodline::tools::{GitWorktrees, Workspace};
use broodline::{Builder, Row, Supervisor};
use clap::Args;

use crate::stop::Stop;
use crate::ui::terminal::shell_word;

#[derive(Args, Clone, Default)]
pub(crate) struct Places {
    /// The config [default: the project's broodline.toml, else the one in your config folder]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// The directory of the store and the token [default: one for this project, in ~/.local/state/broodline]
    #[arg(long, global = true, value_name = "DIR")]
    pub(crate) state: Option<PathBuf>,
    /// A PostgreSQL database to be the store instead, as postgres://USER@HOST/DATABASE
    #[arg(long, global = true, value_name = "URL")]
    pub(crate) store: Option<String>,
    /// Worked out once, so that a process keeps to one store whatever becomes of its config.
    #[arg(skip)]
    pub(crate) database: OnceLock<Result<Option<Database>, String>>,
    /// It is [found](crate::commands::state::find) before any command that has a store runs.
    #[arg(skip)]
    pub(crate) found_state: StateDir,
}

#[derive(Clone)]
pub(crate) enum StateDir {
    /// The project's own, under the user's state home.
    Default(Project),
    /// One that the user has placed.
    Chosen(PathBuf),
}

impl Default for StateDir {
    fn default() -> Self {
        Self::Chosen(PathBuf::new())
    }
}

impl Places {
    /// Uses this state directory and its SQLite store, whatever the config says.
    pub(crate) fn with_state(dir: &Path) -> Self {
        let found_state = StateDir::Chosen(dir.into());
        Self { state: Some(dir.into()), found_state, database: Ok(None).into(), ..Self::default() }
    }

    pub(crate) fn folder(&self) -> &Path {
        match &self.found_state {
            StateDir::Default(project) => &project.state_dir,
            StateDir::Chosen(dir) => dir,
        }
    }

    /// The path by which a config [names a key file](state::key_file) in the state directory.
    pub(crate) fn folder_as_named(&self) -> PathBuf {
        match &self.found_state {
            StateDir::Default(project) => project.root.join(LOCAL_DIR),
            StateDir::Chosen(dir) => dir.clone(),
        }
    }

    /// The state directory that `--state` or the config gives.
    pub(crate) fn chosen_state(&self) -> Result<Option<PathBuf>, Stop> {
        if self.state.is_some() {
            return Ok(self.state.clone());
        }
        let source = self.config_source(None);
        let config = Config::load_for_key(&source, "state")?;
        if config.state.is_some() {
            config.check_trust(self.origin_of(&source))?;
        }
        Ok(config.state)
    }

    fn chosen_database(&self) -> Result<Option<Database>, Stop> {
        let source = self.config_source(None);
        let config = match Config::load_for_key(&source, "store") {
            loaded if self.store.is_some() => loaded.unwrap_or_default(),
            loaded => loaded?,
        };
        if self.store.is_none() && config.has_store() {
            config.check_trust(self.origin_of(&source))?;
        }
        config.database(self.store.as_deref()).map_err(Stop::Usage)
    }

    /// The store, unless that is a [database](Self::database).
    pub(crate) fn store_file(&self) -> PathBuf {
        self.folder().join(STORE_FILE)
    }

    pub(crate) fn database(&self) -> Result<Option<&Database>, Stop> {
        let find = || self.chosen_database().map_err(|stop| stop.to_string());
        self.database
            .get_or_init(find)
            .as_ref()
            .map(Option::as_ref)
            .map_err(|fault| Stop::Usage(fault.clone()))
    }

    /// A sentence for whoever finds nothing because they are in the wrong folder.
    pub(crate) fn lacking_store(&self) -> Result<String, Stop> {
        if self.database()?.is_some() || self.store_file().exists() {
            return Ok(String::new());
        }
        Ok(match &self.found_state {
            StateDir::Default(project) => format!(
                " The project {} has no store yet; `broodline state list` shows those that have.",
                project.root.display()
            ),
            StateDir::Chosen(_) => format!(" There is no {}.", self.store_file().display()),
        })
    }

    pub(crate) async fn connect(&self) -> Result<Option<Postgres>, Stop> {
        let Some(database) = self.database()? else { return Ok(None) };
        Ok(Some(database.connect().await?))
    }

    /// With no agents, and restoring nothing. It makes the store if need be.
    pub(crate) async fn builder(&self) -> Result<Builder, Stop> {
        self.builder_on(self.connect().await?)
    }

    pub(crate) fn builder_on(&self, database: Option<Postgres>) -> Result<Builder, Stop> {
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
    pub(crate) async fn onlooker(&self) -> Result<Supervisor, Stop> {
        Ok(self.onlooker_builder().await?.start().await?)
    }

    /// An onlooker that holds what it posts to the limits of this tree's config, and keeps its keys out. A config that cannot
    /// be read does not stand in the way of an order.
    pub(crate) async fn messenger(&self, session: &Row) -> Result<Supervisor, Stop> {
        let config = self.load_config(Some(session)).unwrap_or_default();
        // It only sees idle sessions out, and has these so that it takes orders for one with a worktree.
        let worktrees = GitWorktrees::new(Workspace::new("."), self.folder().join(WORKTREES_DIR));
        let builder =
            config.add_hooks(self.onlooker_builder().await?).limits(config.limits()).worktrees(worktrees);
        Ok(config.secrets().into_iter().fold(builder, Builder::secret).start().await?)
    }

    pub(crate) async fn onlooker_builder(&self) -> Result<Builder, Stop> {
        match self.database()?.is_some() || self.store_file().exists() {
            true => self.builder().await,
            false => Ok(Supervisor::builder(Memory::new()).restore(false)),
        }
    }

    /// A supervisor that runs what it is given, and no other tree.
    pub(crate) async fn runner(&self, config: &Config) -> Result<Supervisor, Stop> {
        Ok(self.runner_builder(config, None).await?.start().await?)
    }

    pub(crate) async fn runner_builder(
        &self,
        config: &Config,
        lane: Option<(String, usize)>,
    ) -> Result<Builder, Stop> {
        self.equip(self.builder().await?, config, lane, None).await
    }

    pub(crate) async fn equip(
        &self,
        builder: Builder,
        config: &Config,
        lane: Option<(String, usize)>,
        served: Option<&Served<'_>>,
    ) -> Result<Builder, Stop> {
        self.set_up_folder()?;
        if self.database()?.is_none() {
            state::reserve::keep(self.folder());
        }
        let mut lanes: Vec<_> = config.lanes().chain(lane).collect();
        crate::open_files::fit(&mut lanes, served.map_or(0, |_| config.gateway_limits().max_connections));
        let builder = lanes.into_iter().fold(builder, |builder, (name, width)| builder.lane(name, width));
        config.configure(builder, &self.store_file(), served).await.map_err(Stop::Usage)
    }

    fn set_up_folder(&self) -> Result<(), Stop> {
        self.create_folder().map_err(|error| {
            Stop::Failed(format!("cannot set up the state folder {}: {error}", self.folder().display()))
        })
    }

    /// A folder that holds other things is the user's, and is not hidden from git.
    pub(crate) fn create_folder(&self) -> std::io::Result<()> {
        state::create_private_dir(self.folder())?;
        if fs::read_dir(self.folder())?.next().is_none() {
            fs::write(self.folder().join(".gitignore"), "*\n")?;
        }
        match &self.found_state {
            StateDir::Default(project) => Record::keep_current(project),
            StateDir::Chosen(_) => Ok(()),
        }
    }

    pub(crate) fn load_config(&self, session: Option<&Row>) -> Result<Config, Stop> {
        self.load_config_from(&self.config_source(session))
    }

    /// Refuses a config that needs the user's trust and lacks it.
    pub(crate) fn load_config_from(&self, source: &Source) -> Result<Config, Stop> {
        let config = Config::load(source)?;
        config.check_trust(self.origin_of(source))?;
        Ok(config)
    }

    fn origin_of(&self, source: &Source) -> Origin {
        match source {
            _ if self.config.is_some() => Origin::Flag,
            Source::File(_) => Origin::Tree,
            Source::Folder(_) => Origin::Search,
        }
    }

    /// The config for a stored tree: the one given, or else the one that it was started with.
    pub(crate) fn config_source(&self, session: Option<&Row>) -> Source {
        self.config
            .clone()
            .map(Source::File)
            .or_else(|| Source::stored_in(&session?.spec.settings))
            .unwrap_or_default()
    }

    /// A command to show the user, which finds this store again.
    pub(crate) fn command(&self, rest: &str) -> String {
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
