//! Where commands run, and where file tools find their files. Give a [`Sandbox`] to a
//! [`Workspace`](crate::tools::Workspace), and every tool on that workspace goes through it.
//!
//! ```
//! use broodline::sandbox::{Network, Sandbox};
//! use broodline::tools::{Exec, Workspace};
//!
//! let sandbox = Sandbox::auto().network(Network::None).read("/srv/datasets");
//! let exec = Exec::new(Workspace::new("project").sandbox(sandbox));
//! ```

mod auto;
mod bounds;
mod bubblewrap;
mod custody;
mod docker;
pub(crate) mod environment;
mod git_home;
mod host;
mod kept;
#[cfg(target_os = "linux")]
mod landlock;
mod layout;
mod local_place;
mod mounts;
#[cfg(target_os = "linux")]
mod namespaces;
mod output;
mod piped;
mod place;
#[cfg(target_os = "linux")]
mod pre_exec;
mod process;
mod process_group;
mod quota;
mod repository;
mod scratch;
mod secrets;
mod shell;
mod ssh;
mod toolchains;
mod view;
mod virtualenv;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use self::bounds::Bounds;
use self::bounds::resolved_or_as_given;
pub use self::docker::{Docker, DockerScope};
pub(crate) use self::output::Output;
pub(crate) use self::piped::run_piped;
pub(crate) use self::place::Place;
use self::process::Cell;
pub(crate) use self::process::{Ending, Invocation, Process, Stream};
pub(crate) use self::process_group::ProcessGroup;
pub use self::quota::{Network, Quota};
pub(crate) use self::repository::Repository;
pub(crate) use self::shell::{command_line, has_bash, quoted};
pub use self::ssh::Ssh;
pub(crate) use self::view::{FileError, Obstacle, View};
use crate::{BoxError, async_trait};

/// A back end, and what it allows. Clones share their temporary folders and containers.
#[derive(Clone, Debug)]
pub struct Sandbox {
    backend: Arc<dyn Backend>,
    pub(crate) readable: Vec<PathBuf>,
    pub(crate) writable: Vec<PathBuf>,
    pub(crate) network: Network,
    pub(crate) quota: Quota,
    pub(crate) check_quota: Quota,
}

/// What [`Sandbox::probe`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Probe {
    /// The back end that commands really get.
    pub backend: &'static str,
    /// What it does not enforce.
    pub gaps: &'static str,
    /// Whether it can keep commands from a path inside a folder that they may write to.
    pub can_mask: bool,
}

/// One way to run commands and to reach files.
#[async_trait]
trait Backend: std::fmt::Debug + Send + Sync + 'static {
    /// `None` if it confines nothing.
    fn name(&self) -> Option<&'static str>;

    /// Tries it out.
    async fn probe(&self, workspace: &Path) -> Result<Probe, BoxError>;

    /// A hidden path that it cannot keep a command from, if there is one.
    async fn exposed(&self, _: &Bounds) -> Result<Option<PathBuf>, BoxError> {
        Ok(None)
    }

    /// Starts a shell inside, which has run nothing yet.
    async fn open(&self, job: &Invocation) -> Result<Cell, BoxError>;

    /// Whether the workspace is a folder of this machine.
    fn is_local(&self) -> bool {
        true
    }

    /// Whether commands run this machine's programs, and not those of an image or another host.
    fn uses_host_programs(&self) -> bool {
        self.is_local()
    }

    /// The place that a path from a model stands for. It may block.
    fn locate(&self, bounds: &Bounds, path: &str) -> Result<Box<dyn Place>, BoxError> {
        local_place::locate(bounds, path)
    }
}

impl Sandbox {
    fn on(backend: impl Backend) -> Self {
        let (readable, writable, network) = Default::default();
        Self {
            backend: Arc::new(backend),
            readable,
            writable,
            network,
            quota: Quota::COMMAND,
            check_quota: Quota::CHECK,
        }
    }

    /// No sandbox: commands have all the rights of this process. File tools still stay in the workspace.
    pub fn none() -> Self {
        Self::on(host::Host)
    }

    /// The first that works of namespaces, bubblewrap and Landlock. With none of them it confines nothing, which its [`name`](Self::name) then shows.
    pub fn auto() -> Self {
        auto::choose()
    }

    /// Namespaces of its own for each command. It needs Linux 5.12 with user namespaces allowed, and no program.
    #[cfg(target_os = "linux")]
    pub fn namespaces() -> Self {
        Self::on(namespaces::Namespaces::default())
    }

    /// Namespaces of its own for each command, by the program `bwrap`.
    pub fn bubblewrap() -> Self {
        Self::on(bubblewrap::Bubblewrap::default())
    }

    /// The kernel's own sandbox, from Linux 6.2 on. It needs no program and no privilege.
    #[cfg(target_os = "linux")]
    pub fn landlock() -> Self {
        Self::on(landlock::Landlock::default())
    }

    /// Containers, by the program `docker`.
    pub fn docker(docker: Docker) -> Self {
        Self::on(docker)
    }

    /// Commands and files on another host, by the program `ssh`.
    pub fn ssh(ssh: Ssh) -> Self {
        Self::on(ssh)
    }

    /// Lets commands and file tools read this file or folder too. It opens a secret that it names.
    pub fn read(mut self, path: impl AsRef<Path>) -> Self {
        self.readable.push(resolved_or_as_given(path.as_ref()));
        self
    }

    /// Lets them write to this file or folder too.
    pub fn write(mut self, path: impl AsRef<Path>) -> Self {
        self.writable.push(resolved_or_as_given(path.as_ref()));
        self
    }

    /// Sets whose commands reach the network.
    pub fn network(self, network: Network) -> Self {
        Self { network, ..self }
    }

    /// Sets what a command may use. Default: [`Quota::COMMAND`].
    pub fn quota(self, quota: Quota) -> Self {
        Self { quota, ..self }
    }

    /// Sets what a [check](crate::Spawn::check) may use. Default: [`Quota::CHECK`].
    pub fn check_quota(self, check_quota: Quota) -> Self {
        Self { check_quota, ..self }
    }

    /// Its name, or `None` if it confines nothing.
    pub fn name(&self) -> Option<&'static str> {
        self.backend.name()
    }

    /// Tries it out for this workspace, and says what it is or why it does not work.
    pub async fn probe(&self, workspace: &Path) -> Result<Probe, BoxError> {
        self.backend.probe(workspace).await
    }

    pub(crate) fn is_local(&self) -> bool {
        self.backend.is_local()
    }

    pub(crate) fn uses_host_programs(&self) -> bool {
        self.backend.uses_host_programs()
    }

    pub(crate) fn locate(&self, bounds: &Bounds, path: &str) -> Result<Box<dyn Place>, BoxError> {
        self.backend.locate(bounds, path)
    }

    pub(crate) async fn exposed(&self, bounds: &Bounds) -> Result<Option<PathBuf>, BoxError> {
        self.backend.exposed(bounds).await
    }

    pub(crate) async fn start(&self, job: Invocation) -> Result<Process, BoxError> {
        let cell = self.backend.open(&job).await.map_err(|cause| match self.name() {
            Some(name) => format!("The sandbox ({name}) could not be set up, so nothing ran: {cause}"),
            None => format!("The command could not be run: {cause}"),
        })?;
        if let Some(command) = job.words.last().filter(|_| cell.view.is_some()) {
            job.bounds.secrets.authored.record_command(command);
        }
        Ok(Process::start(cell, job).await?)
    }
}
