//! Gives subagents their own git worktrees and branches.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use tokio::sync::Mutex;

use crate::sandbox::{Output, Repository, Stream, environment};
use crate::tools::Workspace;
use crate::{BoxError, Settings, Spec, Worktree, Worktrees, async_trait};

const TIMEOUT: Duration = Duration::from_secs(300);
/// An agent has written to the worktree, so these options stop git from running hooks or other configured programs.
const OPTIONS: [&str; 7] = [
    "protocol.allow=never",
    "maintenance.auto=false",
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "commit.gpgSign=false",
    "user.name=Broodline",
    "user.email=broodline@localhost",
];
const CHECK_OUT: [&str; 4] = ["reset", "--hard", "--quiet", "--no-recurse-submodules"];

/// Descendants inherit these settings, so this one names the session whose worktree the other two describe.
const OWNER: &str = "broodline.worktree.owner";
const ORIGIN: &str = "broodline.worktree.origin";
const BASE: &str = "broodline.worktree.base";

/// Gives a session a git worktree and a branch, from the last commit of the repository that its
/// [workspace](Workspace::SETTING) is in.
///
/// When the session settles, its changes are committed to the branch and the worktree stays. One with no change,
/// no commit and no ignored file is removed with its branch.
#[derive(Debug)]
pub struct GitWorktrees {
    workspace: Workspace,
    home: PathBuf,
    /// Serialises git commands, which fail when they contend for one of git's lock files.
    git_lock: Mutex<()>,
}

impl GitWorktrees {
    /// Creates worktrees in the directory `home`. Use [`Workspace::read_only`] to keep agents from writing there.
    pub fn new(workspace: Workspace, home: impl Into<PathBuf>) -> Self {
        Self { workspace, home: home.into(), git_lock: Mutex::default() }
    }

    /// Whether the session works in a worktree, its own or an ancestor's.
    #[cfg(feature = "context")]
    pub(crate) fn is_in_one(session: &Spec) -> bool {
        session.settings.contains_key(OWNER)
    }

    fn dir(&self, session: &Spec) -> std::io::Result<PathBuf> {
        std::path::absolute(self.home.join(session.id.to_string()))
    }

    fn origin(&self, session: &Spec) -> PathBuf {
        own_setting(session, ORIGIN).map_or_else(|| self.workspace.root(session), PathBuf::from)
    }

    /// Runs a git command that reads or writes a checkout's files. Such a command runs the repository's filters, which
    /// an agent may have configured, so it runs in the sandbox.
    async fn git_in_sandbox(
        &self,
        session: &Spec,
        dir: &Path,
        arguments: &[&str],
    ) -> Result<String, BoxError> {
        let options = OPTIONS.iter().flat_map(|option| ["-c", option]);
        let argv =
            ["git"].into_iter().chain(options).chain(arguments.iter().copied()).map(String::from).collect();
        let mut invocation = self.workspace.invocation_in(session, dir.canonicalize()?, argv);
        invocation.policy.root = invocation.dir.clone();
        invocation.quota = self.workspace.sandbox.check_quota;
        invocation.policy.shows_tracked = true;
        // A checkout writes tracked configs, which would otherwise be undone as a command's changes.
        if arguments == CHECK_OUT {
            invocation.policy.read_only_names.clear();
        }
        let mut stdout = Output::default();
        let mut stderr = Output::default();
        let take = |stream, bytes: &[u8]| {
            drop(if stream == Stream::Out { &mut stdout } else { &mut stderr }.push(bytes))
        };
        let process = self.workspace.sandbox.start(invocation).await?;
        match process.finish(TIMEOUT, std::future::pending(), take).await? {
            exit_reason if exit_reason.is_success() => Ok(stdout.into_text()),
            exit_reason => Err(format!("{} [{exit_reason}]", stderr.into_text().trim()).into()),
        }
    }

    /// Removes the worktree and its branch, and is safe to repeat. The directory is renamed first, since a half-deleted
    /// one would look like changes.
    async fn remove(&self, session: &Spec, dir: &Path) -> Result<(), BoxError> {
        let origin = self.origin(session);
        let trash = dir.with_extension("gone");
        if dir.exists() {
            std::fs::rename(dir, &trash)?;
        }
        let _ = tokio::task::spawn_blocking(|| std::fs::remove_dir_all(trash)).await;
        // The second `--force` removes a worktree that git locked while creating it.
        let forget = ["worktree", "remove", "--force", "--force"].map(OsStr::new);
        let _ = git(&origin, forget.into_iter().chain([dir.as_os_str()])).await;
        let _ = git(&origin, ["branch", "-D", &branch(session)]).await;
        Ok(())
    }

    /// Commits the session's changes. Returns its branch, or `None` if the worktree holds no work.
    async fn save(&self, session: &Spec, dir: &Path, base: &str) -> Result<Option<String>, BoxError> {
        // If its `.git` were missing, git would use the enclosing repository.
        if Path::new(&git(dir, ["rev-parse", "--show-toplevel"]).await?) != dir.canonicalize()? {
            return Err("it is no longer a worktree".into());
        }
        let changes = self.git_in_sandbox(session, dir, &["status", "--porcelain", "--untracked-files=all"]);
        if !changes.await?.is_empty() {
            self.git_in_sandbox(session, dir, &["add", "--all"]).await?;
            self.git_in_sandbox(session, dir, &["commit", "--quiet", "--message", &session.title()]).await?;
        }
        let mut branch = branch(session);
        let head = git(dir, ["rev-parse", "HEAD"]).await?;
        let tip = git(dir, ["rev-parse", &branch]).await.ok();
        // The session may have switched to another branch, or detached its head.
        if tip.as_ref() != Some(&head) && head != base {
            if tip.is_some() && git(dir, ["merge-base", "--is-ancestor", &branch, &head]).await.is_err() {
                branch += &format!("-{}", &head[..8]);
            }
            git(dir, ["branch", "--force", &branch, &head]).await?;
        }
        let rest = self
            .git_in_sandbox(session, dir, &["status", "--porcelain", "--ignored", "--untracked-files=normal"])
            .await?;
        Ok((head != base || tip.is_some_and(|tip| tip != base) || !rest.is_empty()).then_some(branch))
    }
}

#[async_trait]
impl Worktrees for GitWorktrees {
    async fn open(&self, session: &Spec) -> Result<Settings, BoxError> {
        let _lock = self.git_lock.lock().await;
        let origin = std::path::absolute(self.origin(session))?;
        let dir = self.dir(session)?;
        let branch = branch(session);
        if !self.workspace.sandbox.is_local() {
            return Err("a workspace on another host can have no worktrees".into());
        }
        let head =
            if self.workspace.sandbox.name().is_some() && Repository::of(&origin.canonicalize()?).is_none() {
                Err("it has no `.git` of its own".into())
            } else {
                git(&origin, ["rev-parse", "--verify", "HEAD"]).await
            };
        let head = head.map_err(|cause| {
            let origin = origin.display();
            format!("a worktree needs a git repository with a commit, and {origin} is in none ({cause})")
        })?;
        // The session never received this worktree, so anything there was left by a crash.
        if own_setting(session, BASE).is_none() {
            self.remove(session, &dir).await?;
        }
        let mut base = own_setting(session, BASE).cloned().unwrap_or(head.clone());
        if !dir.exists() {
            let has_branch =
                git(&origin, ["rev-parse", "--verify", &format!("refs/heads/{branch}")]).await.is_ok();
            if !has_branch {
                git(&origin, ["branch", &branch, &head]).await?;
                base = head;
            }
            let add = ["worktree", "add", "--force", "--quiet", "--no-checkout"].map(OsStr::new);
            git(&origin, add.into_iter().chain([dir.as_os_str(), branch.as_ref()])).await?;
        }
        // Without an index it was never checked out, and an empty directory would look as if every file were deleted.
        let index = git(&dir, ["rev-parse", "--path-format=absolute", "--git-path", "index"]).await?;
        if !Path::new(&index).exists() {
            self.git_in_sandbox(session, &dir, &CHECK_OUT).await?;
        }
        let workspace = dir.join(git(&origin, ["rev-parse", "--show-prefix"]).await?);
        std::fs::create_dir_all(&workspace)?;
        let text =
            |path: &Path| path.to_str().map(String::from).ok_or("the path of the worktree is not UTF-8");
        let settings = [
            (Workspace::SETTING, text(&workspace)?),
            (OWNER, session.id.to_string()),
            (ORIGIN, text(&origin)?),
            (BASE, base),
        ];
        Ok(settings.map(|(name, value)| (name.to_owned(), value)).into())
    }

    async fn close(&self, session: &Spec) -> Option<Worktree> {
        let _lock = self.git_lock.lock().await;
        let dir = self.dir(session).ok()?;
        let closed = async {
            let work = match own_setting(session, BASE) {
                Some(base) if dir.exists() => self.save(session, &dir, base).await?,
                Some(base) => {
                    let tip = git(&self.origin(session), ["rev-parse", &branch(session)]).await;
                    tip.is_ok_and(|tip| tip != *base).then(|| branch(session))
                }
                None => None,
            };
            if work.is_none() {
                self.remove(session, &dir).await?;
            }
            Ok::<_, BoxError>(work)
        };
        match closed.await {
            Ok(work) => work.map(|branch| Worktree::new(dir.to_string_lossy(), branch)),
            Err(error) => {
                tracing::warn!(dir = %dir.display(), %error, "leaving a worktree as it is");
                let mut kept = Worktree::new(dir.to_string_lossy(), branch(session));
                kept.has_uncommitted = true;
                Some(kept)
            }
        }
    }
}

fn own_setting<'a>(session: &'a Spec, name: &str) -> Option<&'a String> {
    session.settings.get(name).filter(|_| session.settings.get(OWNER) == Some(&session.id.to_string()))
}

fn branch(session: &Spec) -> String {
    let parts = session.label.iter().flat_map(|label| label.split(|c: char| !c.is_ascii_alphanumeric()));
    let slug: String =
        parts.filter(|word| !word.is_empty()).flat_map(|word| word.chars().chain(['-'])).take(40).collect();
    format!("broodline/{}{}", slug.to_lowercase(), session.id.short())
}

async fn git(dir: &Path, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String, BoxError> {
    let mut command = Command::new(environment::trusted_program("git", dir)?);
    command.current_dir(dir).args(OPTIONS.iter().flat_map(|option| ["-c", option])).args(arguments);
    // The environment is cleared of API keys, and of a `GIT_DIR` that points elsewhere.
    command.env_clear().envs(environment::values_of(environment::FOR_GIT));
    command.env("GIT_NO_LAZY_FETCH", "1").stdin(Stdio::null()).kill_on_drop(true);
    let output = tokio::time::timeout(TIMEOUT, command.output()).await.map_err(|_| "git timed out")?;
    let output = output.map_err(|error| format!("git cannot be run: {error}"))?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).trim().into());
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').into())
}
