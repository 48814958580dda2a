//! Gives sessions their own git worktrees and branches.
//!
//! The modules form three layers, and each uses only those before it:
//!
//! - Git: `command` and `git` run it, and `checkout`, `tree`, `snapshot` and `three_way` work on commits.
//! - One worktree: `folder` and its `record`, with the steps `create`, `commit`, `publish`, `rebase` and `remove`.
//! - Sessions: this file, which picks the steps that a session needs, and `merge`, which lands their changes.

mod backup;
mod checkout;
mod command;
mod commit;
mod create;
mod error;
mod folder;
mod git;
mod git_dir;
mod harm;
mod include;
mod leftovers;
mod merge;
mod message;
#[cfg(feature = "app")]
mod patch;
mod protected;
mod publish;
mod rebase;
mod record;
mod remove;
mod setup;
mod snapshot;
mod three_way;
mod tree;

use std::collections::BTreeMap;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use self::checkout::Checkout;
use self::commit::Work;
use self::create::Plan;
use self::error::Error;
#[cfg(feature = "app")]
pub(crate) use self::folder::repair;
use self::folder::{Folder, git_dir_for, keeping_ref};
use self::git::Git;
use self::merge::Admitted;
pub use self::merge::GitMergeTargets;
#[cfg(feature = "app")]
pub(crate) use self::merge::{check_branch, sessions_on};
use self::message::{branch, commit_message};
#[cfg(feature = "app")]
pub use self::patch::DiffFormat;
#[cfg(feature = "app")]
pub(crate) use self::patch::{patch, range_of};
use self::record::{Range, Record, Stage};
use self::setup::Setup;
use crate::sandbox::{self, Repository, resolved_or_as_given};
use crate::tools::Workspace;
use crate::{BoxError, Outcome, Settings, Spec, Worktree, Worktrees, async_trait};

/// Descendants inherit these settings, so this one names the session whose worktree the others describe.
const OWNER: &str = "broodline.worktree.owner";
const ORIGIN: &str = "broodline.worktree.origin";
/// Only the worktrees of the first release, which have no record, have this.
const BASE: &str = "broodline.worktree.base";

/// Gives a session a git worktree and a branch. It starts from the files that the session's
/// [workspace](Workspace::SETTING) has now, committed or not.
///
/// When the session settles, its changes are committed to the branch and the worktree stays. One that holds no work is
/// removed.
#[derive(Clone, Debug)]
pub struct GitWorktrees {
    workspace: Workspace,
    home: PathBuf,
    setup: Setup,
    admitted: Arc<Admitted>,
}

impl GitWorktrees {
    /// Creates worktrees in the directory `home`, which should lie outside the repository. Use
    /// [`Workspace::read_only`] to keep agents from writing there.
    pub fn new(workspace: Workspace, home: impl Into<PathBuf>) -> Self {
        Self { workspace, home: home.into(), setup: Setup::default(), admitted: Arc::default() }
    }

    /// Runs this shell command in each new worktree, in the sandbox. If it fails, so does the session.
    pub fn setup(mut self, command: impl Into<String>) -> Self {
        self.setup.command = Some(command.into());
        self
    }

    /// Sets how long that command may take. Default: as long as a check.
    pub fn setup_timeout(mut self, timeout: Duration) -> Self {
        self.setup.timeout = Some(timeout);
        self
    }

    /// Lets that command inherit these environment variables too.
    pub fn pass_env(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.setup.variables.extend(names.into_iter().map(Into::into));
        self
    }

    /// Whether the session works in a worktree, its own or an ancestor's.
    #[cfg(feature = "context")]
    pub(crate) fn is_in_one(session: &Spec) -> bool {
        session.settings.contains_key(OWNER)
    }

    fn git(&self, session: &Spec) -> Git<'_> {
        Git::new(&self.workspace, session)
    }

    /// The top of the session's worktree. One that it already has stays where it is, although `home` has changed.
    fn dir(&self, session: &Spec) -> PathBuf {
        let name = session.id.to_string();
        let workspace = own_setting(session, Workspace::SETTING).map(Path::new);
        let top = workspace.and_then(|dir| dir.ancestors().filter(|above| above.ends_with(&name)).last());
        let top = top.filter(|top| top.exists() || Record::file(top).exists());
        resolved_or_as_given(&top.map_or_else(|| self.home.join(&name), PathBuf::from))
    }

    /// The workspace that the session would have without its worktree.
    fn origin(&self, session: &Spec) -> PathBuf {
        own_setting(session, ORIGIN).map_or_else(|| self.workspace.root(session), PathBuf::from)
    }

    async fn checkout_at(&self, dir: &Path) -> Result<Checkout, Error> {
        if !self.workspace.sandbox.is_local() {
            return Err(Error::Remote);
        }
        let checkout = Checkout::find(dir).await?;
        if self.workspace.sandbox.name().is_some() && Repository::of(&checkout.workspace).is_none() {
            let cause = "the sandbox does not show a git directory that is kept apart from its files".into();
            return Err(Error::NoRepository { dir: dir.into(), cause });
        }
        Ok(checkout)
    }

    /// The session's worktree, if it has one. Whatever a crash interrupted there is finished or undone first.
    async fn folder(&self, session: &Spec) -> Result<Option<Folder>, Error> {
        let top = self.dir(session);
        let origin = self.checkout_at(&self.origin(session)).await;
        let (record, origin) = match Record::read(&top)? {
            Some(record) => (record, origin.ok()),
            None if !top.exists() => return Ok(None),
            None if own_setting(session, OWNER).is_some() => {
                let origin = origin?;
                let base = own_setting(session, BASE).map(String::as_str);
                (Folder::adopt(&top, &origin, base).await?, Some(origin))
            }
            // The first release crashed while making it, before the session had it.
            None => {
                remove::remove_files(&top, &git_dir_for(&top, &origin?)).await?;
                return Ok(None);
            }
        };
        let mut folder = Folder { top, branch: Some(branch(session)), origin, record };
        if folder.record.stage != Stage::Ready {
            return folder.discard().await.map(|()| None);
        }
        if folder.is_present() {
            folder.finish_move(&self.git(session)).await?;
        }
        Ok(Some(folder))
    }

    async fn present_folder(&self, session: &Spec) -> Result<Folder, Error> {
        match self.folder(session).await? {
            Some(folder) if folder.is_present() => Ok(folder),
            _ => Err(Error::Vanished { dir: self.dir(session), branch: None }),
        }
    }

    async fn open_folder(&self, session: &Spec) -> Result<Settings, Error> {
        let mut origin = self.origin(session);
        let mut published = None;
        if let Some(mut folder) = self.folder(session).await? {
            // Its parent's worktree may be gone.
            if folder.origin.is_none() {
                origin = folder.record.main.join(&folder.record.prefix);
            }
            if folder.is_present() {
                resume(&mut folder).await?;
                return self.settings(session, &folder);
            }
            self.salvage(session, &mut folder).await?;
            published = folder.record.parts[0].published.clone();
            folder.discard().await?;
        }
        let origin = self.checkout_at(&origin).await?;
        let kept = kept_branch(session, &origin, published).await?;
        let (git, top) = (self.git(session), self.dir(session));
        self.create_home()?;
        let plan = Plan::new(&git, &top, &origin, kept.as_ref().map(|range| range.base.as_str())).await?;
        let mut folder = Folder::begin(&top, Some(branch(session)), &origin, &plan)?;
        folder.fill(&git, &plan).await?;
        if let Some(range) = &kept {
            folder.restore(&git, &range.tip).await?;
        }
        let settings = self.set_up(session, &folder).await?;
        if self.setup.command.is_some() && kept.is_none() {
            // What the setup changed, such as a lock file, is not the session's work.
            folder.commit(&git, "Set up the worktree").await?;
            folder.advance(false);
        }
        folder.record.parts[0].published = kept;
        (folder.record.stage, folder.record.started) = (Stage::Ready, SystemTime::now());
        folder.write_record()?;
        Ok(settings)
    }

    fn create_home(&self) -> Result<(), Error> {
        let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.home);
        created.map_err(Error::io("create", &self.home))
    }

    /// Runs the setup command, and returns the settings that point to the folder.
    async fn set_up(&self, session: &Spec, folder: &Folder) -> Result<Settings, Error> {
        let settings = self.settings(session, folder)?;
        let mut inside = session.clone();
        inside.settings.extend(settings.clone());
        self.setup.run(&self.workspace, &inside, &folder.workspace()).await?;
        Ok(settings)
    }

    fn settings(&self, session: &Spec, folder: &Folder) -> Result<Settings, Error> {
        let text =
            |path: PathBuf| path.into_os_string().into_string().map_err(|it| Error::NotUtf8(it.into()));
        let origin = folder.origin.as_ref().map_or(&folder.record.main, |origin| &origin.top);
        let mut settings = Settings::from([
            sandbox::worktree::setting(&session.settings, &folder.top, origin),
            (Workspace::SETTING.into(), text(folder.workspace())?),
        ]);
        if folder.branch.is_some() {
            settings.insert(OWNER.into(), session.id.to_string());
            settings.insert(ORIGIN.into(), text(resolved_or_as_given(&self.origin(session)))?);
        }
        Ok(settings)
    }

    /// Commits the session's work to its branch, and leaves the worktree as it is. Returns `None` if there is no work.
    async fn commit(&self, session: &Spec, report: Option<&str>) -> Result<Option<Worktree>, Error> {
        let mut folder = self.present_folder(session).await?;
        let work = folder.commit(&self.git(session), &commit_message(session, report)).await?;
        let asides = folder.asides(&work).await?;
        if asides.is_empty() && !holds_work(&work) {
            return Ok(None);
        }
        folder.publish(&work, asides).await.map(Some)
    }

    /// Records that what was last committed has landed, so that only later work keeps the worktree.
    async fn advance(&self, session: &Spec) -> Result<(), Error> {
        let Some(mut folder) = self.folder(session).await? else { return Ok(()) };
        folder.advance(true);
        folder.write_record()
    }

    /// Puts the session's change on this commit, and returns the files in which that left conflicts.
    async fn move_onto(&self, session: &Spec, base: &str) -> Result<Vec<PathBuf>, Error> {
        let mut folder = self.present_folder(session).await?;
        folder.move_onto(&self.git(session), base, &commit_message(session, None)).await
    }

    /// Makes or reuses the checkout of this name, with the files of this commit of `origin`'s repository. Returns the
    /// settings that point a session there. It serves one caller at a time.
    async fn scratch(
        &self,
        session: &Spec,
        name: &str,
        origin: &Path,
        commit: &str,
    ) -> Result<Settings, Error> {
        self.create_home()?;
        let (git, top) = (self.git(session), resolved_or_as_given(&self.home.join(name)));
        let origin = self.checkout_at(origin).await?;
        let plan = Plan::new(&git, &top, &origin, Some(commit)).await?;
        let earlier = self.scratch_folder(name)?;
        let is_reusable = earlier.as_ref().is_some_and(|earlier| plan.fits(earlier));
        if let Some(earlier) = earlier.filter(|_| !is_reusable) {
            earlier.discard().await?;
        }
        let mut folder = Folder::begin(&top, None, &origin, &plan)?;
        if is_reusable {
            folder.refill(&git, &plan).await?;
        } else {
            folder.fill(&git, &plan).await?;
        }
        folder.record.stage = Stage::Ready;
        folder.write_record()?;
        self.set_up(session, &folder).await
    }

    async fn remove_scratch(&self, name: &str) -> Result<(), Error> {
        match self.scratch_folder(name)? {
            Some(folder) => folder.discard().await,
            None => Ok(()),
        }
    }

    fn scratch_folder(&self, name: &str) -> Result<Option<Folder>, Error> {
        let top = resolved_or_as_given(&self.home.join(name));
        Ok(Record::read(&top)?.map(|record| Folder { top, branch: None, origin: None, record }))
    }

    /// A failure to commit leaves the worktree as it is, so only lost work is an error.
    async fn close_folder(&self, session: &Spec, report: Option<&str>) -> Result<Option<Worktree>, Error> {
        let error = match self.commit_or_remove(session, report).await {
            Err(error) if !matches!(error, Error::Vanished { .. }) => error,
            closed => return closed,
        };
        let dir = self.dir(session);
        tracing::warn!(dir = %dir.display(), %error, "leaving a worktree as it is");
        let is_ready = Record::read(&dir).ok().flatten().is_none_or(|record| record.stage == Stage::Ready);
        if own_setting(session, OWNER).is_none() || !is_ready {
            return Ok(None);
        }
        if !dir.exists() {
            return Err(Error::Vanished { dir, branch: None });
        }
        let mut kept = Worktree::new(dir.to_string_lossy(), branch(session));
        kept.has_uncommitted = true;
        kept.left_out = vec![format!("all that was not committed: {error}")];
        Ok(Some(kept))
    }

    async fn commit_or_remove(
        &self,
        session: &Spec,
        report: Option<&str>,
    ) -> Result<Option<Worktree>, Error> {
        let Some(mut folder) = self.folder(session).await? else {
            return self.ensure_removed(session).await.map(|()| None);
        };
        if !folder.is_present() {
            let branch = self.salvage(session, &mut folder).await?;
            return match folder.record.saved {
                // The user has removed it since the session last settled.
                Some(saved) => Ok(branch.map(|_| saved)),
                None => Err(Error::Vanished { dir: folder.top, branch }),
            };
        }
        let work = folder.commit(&self.git(session), &commit_message(session, report)).await?;
        let asides = folder.asides(&work).await?;
        let mut ignored = folder.ignored_work(&work);
        if asides.is_empty() && !holds_work(&work) && (ignored.is_empty() || folder.record.has_landed) {
            ignored.retain(|path| !leftovers::is_build_output(path));
            folder.set_aside(&ignored)?;
            return folder.remove().await.map(|()| None);
        }
        folder.record.saved = Some(folder.publish(&work, asides).await?);
        folder.write_record()?;
        Ok(folder.record.saved)
    }

    /// Publishes the commits of a worktree whose files are gone. Returns its branch, if it has one.
    async fn salvage(&self, session: &Spec, folder: &mut Folder) -> Result<Option<String>, Error> {
        let is_moving = folder.record.parts.iter().any(|part| part.moving_to.is_some());
        if folder.record.parts[0].git_dir.is_dir() && folder.record.saved.is_none() && !is_moving {
            let work = folder.commit(&self.git(session), &commit_message(session, None)).await?;
            let asides = folder.asides(&work).await?;
            if !asides.is_empty() || holds_work(&work) {
                folder.publish(&work, asides).await?;
            }
        }
        let tip = folder.checkout(0).users().resolve(&format!("refs/heads/{}", branch(session))).await?;
        Ok(tip.map(|_| branch(session)))
    }

    /// Fails if a session that has neither a worktree nor a record has lost them. A removal deletes the refs too.
    async fn ensure_removed(&self, session: &Spec) -> Result<(), Error> {
        if own_setting(session, OWNER).is_none() {
            return Ok(());
        }
        let Ok(origin) = self.checkout_at(&self.origin(session)).await else { return Ok(()) };
        let (users, dir) = (origin.users(), self.dir(session));
        let branch =
            users.resolve(&format!("refs/heads/{}", branch(session))).await?.map(|_| branch(session));
        let has_no_record = own_setting(session, BASE).is_some();
        if (has_no_record && branch.is_some()) || users.resolve(&keeping_ref(&dir)).await?.is_some() {
            return Err(Error::Vanished { dir, branch });
        }
        Ok(())
    }
}

#[async_trait]
impl Worktrees for GitWorktrees {
    async fn open(&self, session: &Spec) -> Result<Settings, BoxError> {
        self.admitted.admit(self, session).await?;
        Ok(self.open_folder(session).await?)
    }

    async fn close(&self, session: &Spec) -> Option<Worktree> {
        self.close_folder(session, None).await.ok().flatten()
    }

    async fn save(&self, session: &Spec, outcome: &Outcome) -> Result<Option<Worktree>, BoxError> {
        let report = if outcome.is_complete() {
            outcome.result.clone()
        } else {
            Some(format!("This work is unfinished. Its session ended with: {outcome}"))
        };
        let kept = self.close_folder(session, report.as_deref()).await?;
        if kept.is_none() || outcome.landed.is_some() {
            merge::forget(&self.home, session.id)?;
        }
        Ok(kept)
    }
}

/// Readies a worktree for its session's next task.
async fn resume(folder: &mut Folder) -> Result<(), Error> {
    let own = folder.branch_ref().unwrap_or_default();
    for part in 0..folder.record.parts.len() {
        let checkout = folder.checkout(part);
        git_dir::remove_locks(&checkout);
        if checkout.has_own_refs() {
            let source = folder.parents_refs(part).await.unwrap_or_else(|| checkout.users());
            git_dir::refresh_refs(&checkout, &source, &own, &mut folder.record.parts[part].branches).await?;
        }
    }
    folder.record.saved = None;
    folder.write_record()
}

/// The change on the session's branch, if that has outlived its folder.
async fn kept_branch(
    session: &Spec,
    origin: &Checkout,
    published: Option<Range>,
) -> Result<Option<Range>, Error> {
    if own_setting(session, OWNER).is_none() {
        return Ok(None);
    }
    let Some(tip) = origin.users().resolve(&format!("refs/heads/{}", branch(session))).await? else {
        return Ok(None);
    };
    let near = published.map(|range| range.base).or_else(|| own_setting(session, BASE).cloned());
    let base = match near.or(origin.head().await?) {
        Some(near) => origin.merge_base(&near, &tip).await?,
        None => None,
    };
    Ok(Some(Range { base: base.unwrap_or_else(|| tip.clone()), tip }))
}

fn holds_work(work: &BTreeMap<usize, Work>) -> bool {
    work.values().any(|done| done.tip != done.start || !done.left_out.is_empty())
}

/// The workspace that a stored session would have without its worktree.
#[cfg(feature = "app")]
pub(crate) fn origin_of(session: &Spec) -> Option<PathBuf> {
    own_setting(session, ORIGIN).or_else(|| session.settings.get(Workspace::SETTING)).map(PathBuf::from)
}

/// Checks that this directory is in a repository.
#[cfg(feature = "app")]
pub(crate) async fn check_repository(dir: &Path) -> Result<(), Error> {
    Checkout::find(dir).await.map(drop)
}

fn own_setting<'a>(session: &'a Spec, name: &str) -> Option<&'a String> {
    session.settings.get(name).filter(|_| session.settings.get(OWNER) == Some(&session.id.to_string()))
}
