mod changes;
mod facts;

use std::io::Read as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

pub(super) use self::changes::{CHANGE_GRACE, Change, PlanError, note_as_seen};
use super::exec::DEFAULT_TIMEOUT;
use crate::sandbox::{Bounds, Invocation, Network, Place, Sandbox};
use crate::{BoxError, NotStarted, Spec, Term, ToolContext};

/// So that a wide lane, or a slow disk, leaves threads for the store.
const MAX_THREADS: usize = 32;
const DEFAULT_MAX_MEMORY: u64 = 4 << 30;

/// The folder that tools work in, and their sandbox. File tools reach nothing outside it that the sandbox
/// has not opened, through symbolic links either.
///
/// Untracked `.env` files and private keys in it are hidden, and the configs of other agents and editors, such as
/// `.mcp.json`, are read-only. [`Sandbox::read`] and [`Sandbox::write`] open one that they name.
#[derive(Clone, Debug)]
pub struct Workspace {
    bounds: Arc<Bounds>,
    pub(crate) sandbox: Arc<Sandbox>,
    pub(super) max_timeout: Duration,
    max_memory: u64,
    threads: Arc<Semaphore>,
}

impl Workspace {
    /// The name of the [setting](crate::Spawn::setting) that gives a tree a folder of its own.
    pub const SETTING: &str = "workspace";
    /// The name of the setting that opens more folders for reading: real, absolute paths, one a line.
    #[doc(hidden)]
    pub const READABLE: &str = "workspace.readable";
    /// The name of the setting that marks a root as reading untrusted text. With any value, its commands get the
    /// network only where a child's would.
    pub const UNTRUSTED_INPUT: &str = "workspace.untrusted_input";

    /// The folder of every session that has no [`SETTING`](Self::SETTING), with no sandbox.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        let bounds = Arc::new(Bounds::around(root.into()));
        Self {
            bounds,
            sandbox: Arc::new(Sandbox::none()),
            max_timeout: DEFAULT_TIMEOUT,
            max_memory: DEFAULT_MAX_MEMORY,
            threads: Arc::new(Semaphore::new(MAX_THREADS)),
        }
    }

    /// Has its tools work in this sandbox.
    pub fn sandbox(self, sandbox: Sandbox) -> Self {
        Self { sandbox: Arc::new(sandbox), ..self }
    }

    /// Sets the most time that an [`Exec`](super::Exec) call may ask for. Default: 30 minutes.
    pub fn max_timeout(self, max_timeout: Duration) -> Self {
        Self { max_timeout, ..self }
    }

    /// Sets the most memory, in bytes, that such a call may ask for. Zero is no limit. Default: 4 GiB.
    pub fn max_memory(self, max_memory: u64) -> Self {
        Self { max_memory, ..self }
    }

    /// Keeps file tools and sandboxed commands from reading or changing this file or folder.
    pub fn hide(mut self, path: impl AsRef<Path>) -> Self {
        Arc::make_mut(&mut self.bounds).hidden.push(Bounds::resolved(path.as_ref()));
        self
    }

    /// Hides what this pattern matches, in the workspace of every session. It is written as a line of a `.gitignore`.
    pub fn hide_matching(mut self, pattern: &str) -> Result<Self, BoxError> {
        Arc::make_mut(&mut self.bounds).secrets = Arc::new(self.bounds.secrets.and_matching(pattern)?);
        Ok(self)
    }

    /// Makes the patterns of [`hide_matching`](Self::hide_matching) start from this directory too, and from its
    /// counterpart in each git worktree, whichever directory a session works in.
    pub fn anchor_patterns(mut self, dir: impl AsRef<Path>) -> Self {
        let secrets = self.bounds.secrets.anchored_at(Bounds::resolved(dir.as_ref()));
        Arc::make_mut(&mut self.bounds).secrets = Arc::new(secrets);
        self
    }

    /// Keeps them from creating or changing this file or folder.
    pub fn read_only(mut self, path: impl AsRef<Path>) -> Self {
        Arc::make_mut(&mut self.bounds).read_only.push(Bounds::resolved(path.as_ref()));
        self
    }

    /// Keeps file tools from creating or changing a file or folder of this name, wherever it is, and sandboxed commands
    /// from the one at the top of the workspace. Commands may always write to `.git`, but for its config and hooks.
    pub fn read_only_name(mut self, name: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.bounds).read_only_names.push(name.into());
        self
    }

    /// A hidden path that the sandbox cannot keep from commands that work in this folder, if there is one.
    #[doc(hidden)]
    pub async fn exposed(&self, root: &Path) -> Result<Option<PathBuf>, BoxError> {
        self.sandbox.exposed(&self.bounds_at(root.into())).await
    }

    /// The most memory that a call can get, which is never less than it gets without asking.
    pub(super) fn memory_cap(&self) -> u64 {
        if self.max_memory == 0 { u64::MAX } else { self.max_memory.max(self.sandbox.quota.memory) }
    }

    pub(super) fn sandbox_name(&self) -> Option<String> {
        self.sandbox.name().map(Into::into)
    }

    pub(crate) fn root(&self, session: &Spec) -> PathBuf {
        session.settings.get(Self::SETTING).map_or_else(|| self.bounds.root.clone(), PathBuf::from)
    }

    /// Checks a path on this machine as the file tools do, except that it may be outside the workspace at `root`.
    /// The `granted` directories stay readable inside a hidden one. It blocks.
    #[cfg(feature = "context")]
    pub(crate) fn locate_on_host(
        &self,
        root: &Path,
        granted: &[PathBuf],
        path: &Path,
    ) -> Result<Box<dyn Place>, BoxError> {
        let mut bounds = self.bounds_at(root.into());
        bounds.readable.extend(granted.iter().cloned().chain(["/".into()]));
        let path = Path::new(".").join(path.strip_prefix(root).unwrap_or(path));
        Sandbox::none().locate(&bounds, path.to_str().ok_or("its path is not plain UTF-8 text")?)
    }

    fn bounds_at(&self, root: PathBuf) -> Bounds {
        let mut bounds = Bounds { root, ..Bounds::clone(&self.bounds) };
        bounds.open(&self.sandbox.readable, &self.sandbox.writable);
        bounds
    }

    fn bounds(&self, session: &Spec) -> Bounds {
        let mut bounds = self.bounds_at(self.root(session));
        if let Some(folders) = session.settings.get(Self::READABLE) {
            bounds.readable.extend(folders.lines().map(PathBuf::from));
        }
        bounds
    }

    /// Runs `job` off the async threads, with a way to find places.
    async fn apart<T: Send + 'static>(
        &self,
        cx: &ToolContext,
        job: impl FnOnce(&dyn Fn(&str) -> Result<Box<dyn Place>, BoxError>) -> Result<T, BoxError>
        + Send
        + 'static,
    ) -> Result<T, BoxError> {
        let (bounds, sandbox) = (self.bounds(cx.session()), Arc::clone(&self.sandbox));
        let thread = tokio::select! {
            biased;
            thread = Arc::clone(&self.threads).acquire_owned() => thread?,
            () = cx.cancelled() => return Err(NotStarted.into()),
        };
        tokio::task::spawn_blocking(move || {
            let _held = thread;
            job(&|path| sandbox.locate(&bounds, path))
        })
        .await?
    }

    /// Runs `job` off the async threads. Its errors are given the path, as the model wrote it.
    pub(super) async fn visit<T: Send + 'static>(
        &self,
        cx: &ToolContext,
        path: String,
        job: impl FnOnce(&dyn Place) -> Result<T, BoxError> + Send + 'static,
    ) -> Result<T, BoxError> {
        self.apart(cx, move |locate| {
            let result = locate(&path).and_then(|place| job(place.as_ref()));
            result.map_err(|error| super::lookalikes::explain_path(locate, &path, error))
        })
        .await
    }

    /// All of a file that has at most so many bytes.
    pub(super) async fn load(&self, cx: &ToolContext, path: String, most: u64) -> Result<Vec<u8>, BoxError> {
        self.visit(cx, path, move |place| {
            let (file, mut bytes) = (place.open()?, Vec::new());
            if file.metadata()?.len() > most {
                return Err(format!("the file is over the limit of {most} bytes").into());
            }
            file.take(most).read_to_end(&mut bytes)?;
            Ok(bytes)
        })
        .await
    }

    /// A command of this call's session, in this folder of its workspace.
    pub(super) async fn job(
        &self,
        cx: &ToolContext,
        folder: Option<String>,
        words: Vec<String>,
    ) -> Result<Invocation, BoxError> {
        let folder = self.visit(cx, folder.unwrap_or(".".into()), |place| {
            if place.is_folder() { Ok(place.path().to_owned()) } else { Err("this is not a folder".into()) }
        });
        let job = self.job_in(cx.session(), folder.await?, words);
        let quota = if cx.is_check() { self.sandbox.check_quota } else { job.quota };
        Ok(Invocation { quota, lease: self.sandbox.name().map(|_| cx.lease(Term::Task)), ..job })
    }

    /// For a request for approval. `always` is stored by its wording.
    pub(super) fn whereabouts(&self, folder: &Path) -> String {
        let how = if self.sandbox.name().is_some() { "in the sandbox" } else { "without a sandbox" };
        format!("in {folder:?}, {how}")
    }

    /// What such a request adds if the sandbox cannot hide everything from this command.
    pub(super) async fn exposure(&self, job: &Invocation) -> Result<Option<String>, BoxError> {
        let exposed = self.sandbox.exposed(&job.bounds).await?;
        Ok(exposed.map(|path| {
            format!(", which on this machine cannot hide {path:?} or other secrets in a writable folder")
        }))
    }

    pub(super) fn job_in(&self, session: &Spec, folder: PathBuf, words: Vec<String>) -> Invocation {
        let network = self.sandbox.network;
        let is_trusted_root =
            session.parent.is_none() && !session.settings.contains_key(Self::UNTRUSTED_INPUT);
        Invocation {
            words,
            folder,
            variables: Vec::new(),
            merges_output: false,
            is_background: false,
            bounds: self.bounds(session),
            quota: self.sandbox.quota,
            has_network: network == Network::All || (network == Network::Root && is_trusted_root),
            session: session.id,
            agent: session.agent.clone(),
            lease: None,
        }
    }
}

pub(super) fn at<E: std::fmt::Display>(path: &str) -> impl FnOnce(E) -> BoxError {
    move |error| format!("{path}: {error}").into()
}
