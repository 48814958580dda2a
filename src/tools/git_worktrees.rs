use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use tokio::sync::Mutex;

use super::Workspace;
use crate::sandbox::{Output, Repository, Stream, environment};
use crate::{BoxError, Settings, Spec, Worktree, Worktrees, async_trait};

const TIMEOUT: Duration = Duration::from_secs(300);
/// An agent has written to the folder, so git runs no program that the folder or the repository names as a hook.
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

/// Descendants inherit the settings, so the first says whose worktree the others are about.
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
    /// Git fails where two commands want one of its locks.
    turn: Mutex<()>,
}

impl GitWorktrees {
    /// The worktrees are made in the folder `home`. Keep agents from writing there, by [`Workspace::read_only`].
    pub fn new(workspace: Workspace, home: impl Into<PathBuf>) -> Self {
        Self { workspace, home: home.into(), turn: Mutex::default() }
    }

    /// Whether the session works in a worktree, its own or an ancestor's.
    #[cfg(feature = "context")]
    pub(crate) fn is_in_one(session: &Spec) -> bool {
        session.settings.contains_key(OWNER)
    }

    fn folder(&self, session: &Spec) -> std::io::Result<PathBuf> {
        std::path::absolute(self.home.join(session.id.to_string()))
    }

    fn origin(&self, session: &Spec) -> PathBuf {
        own_setting(session, ORIGIN).map_or_else(|| self.workspace.root(session), PathBuf::from)
    }

    /// For what reads or writes the files of a checkout. That runs the filters which a repository names, and an agent may
    /// have made the repository, so it runs in the sandbox.
    async fn git_inside(
        &self,
        session: &Spec,
        folder: &Path,
        arguments: &[&str],
    ) -> Result<String, BoxError> {
        let options = OPTIONS.iter().flat_map(|option| ["-c", option]);
        let words =
            ["git"].into_iter().chain(options).chain(arguments.iter().copied()).map(String::from).collect();
        let mut job = self.workspace.job_in(session, folder.canonicalize()?, words);
        (job.bounds.root, job.quota) = (job.folder.clone(), self.workspace.sandbox.check_quota);
        job.bounds.shows_tracked = true;
        // A checkout writes the tracked configs, which would otherwise be taken for a command's and put aside.
        if arguments == CHECK_OUT {
            job.bounds.read_only_names.clear();
        }
        let (mut said, mut complaint) = (Output::default(), Output::default());
        let take = |stream, bytes: &[u8]| {
            drop(if stream == Stream::Out { &mut said } else { &mut complaint }.push(bytes))
        };
        match self.workspace.sandbox.start(job).await?.finish(TIMEOUT, std::future::pending(), take).await? {
            ending if ending.is_success() => Ok(said.into_text()),
            ending => Err(format!("{} [{ending}]", complaint.into_text().trim()).into()),
        }
    }

    /// Each step may have been done already. The folder goes at one stroke, since half of one would pass for changes.
    async fn remove(&self, session: &Spec, folder: &Path) -> Result<(), BoxError> {
        let (origin, trash) = (self.origin(session), folder.with_extension("gone"));
        if folder.exists() {
            std::fs::rename(folder, &trash)?;
        }
        let _ = tokio::task::spawn_blocking(|| std::fs::remove_dir_all(trash)).await;
        // Twice, for one that git had locked while making it.
        let forget = ["worktree", "remove", "--force", "--force"].map(OsStr::new);
        let _ = git(&origin, forget.into_iter().chain([folder.as_os_str()])).await;
        let _ = git(&origin, ["branch", "-D", &branch(session)]).await;
        Ok(())
    }

    /// The branch with the session's work, if the folder holds anything of the session's.
    async fn save(&self, session: &Spec, folder: &Path, base: &str) -> Result<Option<String>, BoxError> {
        // Were its `.git` gone, git would take the repository around it for its own.
        if Path::new(&git(folder, ["rev-parse", "--show-toplevel"]).await?) != folder.canonicalize()? {
            return Err("it is no longer a worktree".into());
        }
        if !self
            .git_inside(session, folder, &["status", "--porcelain", "--untracked-files=all"])
            .await?
            .is_empty()
        {
            self.git_inside(session, folder, &["add", "--all"]).await?;
            self.git_inside(session, folder, &["commit", "--quiet", "--message", &session.title()]).await?;
        }
        let (mut branch, head) = (branch(session), git(folder, ["rev-parse", "HEAD"]).await?);
        let tip = git(folder, ["rev-parse", &branch]).await.ok();
        // The session may have left its branch, for another or for none.
        if tip.as_ref() != Some(&head) && head != base {
            if tip.is_some() && git(folder, ["merge-base", "--is-ancestor", &branch, &head]).await.is_err() {
                branch += &format!("-{}", &head[..8]);
            }
            git(folder, ["branch", "--force", &branch, &head]).await?;
        }
        let rest = self
            .git_inside(session, folder, &["status", "--porcelain", "--ignored", "--untracked-files=normal"])
            .await?;
        Ok((head != base || tip.is_some_and(|tip| tip != base) || !rest.is_empty()).then_some(branch))
    }
}

#[async_trait]
impl Worktrees for GitWorktrees {
    async fn open(&self, session: &Spec) -> Result<Settings, BoxError> {
        let _turn = self.turn.lock().await;
        let (origin, folder, branch) =
            (std::path::absolute(self.origin(session))?, self.folder(session)?, branch(session));
        if !self.workspace.sandbox.is_local() {
            return Err("a workspace on another host can have no worktrees".into());
        }
        let head = match self.workspace.sandbox.name().is_some()
            && Repository::of(&origin.canonicalize()?).is_none()
        {
            true => Err("it has no `.git` of its own".into()),
            false => git(&origin, ["rev-parse", "--verify", "HEAD"]).await,
        };
        let head = head.map_err(|cause| {
            format!(
                "a worktree needs a git repository with a commit, and {} is in none ({cause})",
                origin.display()
            )
        })?;
        // The session never had it, so a crash left it.
        if own_setting(session, BASE).is_none() {
            self.remove(session, &folder).await?;
        }
        let mut base = own_setting(session, BASE).cloned().unwrap_or(head.clone());
        if !folder.exists() {
            let has_branch =
                git(&origin, ["rev-parse", "--verify", &format!("refs/heads/{branch}")]).await.is_ok();
            if !has_branch {
                git(&origin, ["branch", &branch, &head]).await?;
                base = head;
            }
            git(
                &origin,
                ["worktree", "add", "--force", "--quiet", "--no-checkout"]
                    .map(OsStr::new)
                    .into_iter()
                    .chain([folder.as_os_str(), branch.as_ref()]),
            )
            .await?;
        }
        // With no index it was never filled, and an empty folder would pass for every file deleted.
        if !Path::new(&git(&folder, ["rev-parse", "--path-format=absolute", "--git-path", "index"]).await?)
            .exists()
        {
            self.git_inside(session, &folder, &CHECK_OUT).await?;
        }
        let workspace = folder.join(git(&origin, ["rev-parse", "--show-prefix"]).await?);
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
        let _turn = self.turn.lock().await;
        let folder = self.folder(session).ok()?;
        let closed = async {
            let work = match own_setting(session, BASE) {
                Some(base) if folder.exists() => self.save(session, &folder, base).await?,
                Some(base) => {
                    let tip = git(&self.origin(session), ["rev-parse", &branch(session)]).await;
                    tip.is_ok_and(|tip| tip != *base).then(|| branch(session))
                }
                None => None,
            };
            if work.is_none() {
                self.remove(session, &folder).await?;
            }
            Ok::<_, BoxError>(work)
        };
        match closed.await {
            Ok(work) => work.map(|branch| Worktree::new(folder.to_string_lossy(), branch)),
            Err(error) => {
                tracing::warn!(folder = %folder.display(), %error, "leaving a worktree as it is");
                let mut kept = Worktree::new(folder.to_string_lossy(), branch(session));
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
    let words = session.label.iter().flat_map(|label| label.split(|c: char| !c.is_ascii_alphanumeric()));
    let slug: String =
        words.filter(|word| !word.is_empty()).flat_map(|word| word.chars().chain(['-'])).take(40).collect();
    format!("broodline/{}{}", slug.to_lowercase(), session.id.short())
}

async fn git(
    folder: &Path,
    arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
) -> Result<String, BoxError> {
    let mut command = Command::new(environment::trusted_program("git", folder)?);
    command.current_dir(folder).args(OPTIONS.iter().flat_map(|option| ["-c", option])).args(arguments);
    // Neither keys nor a `GIT_DIR` that points elsewhere.
    let kept = ["PATH", "HOME", "XDG_CONFIG_HOME"]
        .into_iter()
        .filter_map(|name| Some((name, std::env::var_os(name)?)));
    command.env_clear().envs(kept).env("GIT_NO_LAZY_FETCH", "1").stdin(Stdio::null()).kill_on_drop(true);
    let output = tokio::time::timeout(TIMEOUT, command.output()).await.map_err(|_| "git timed out")?;
    let output = output.map_err(|error| format!("git cannot be run: {error}"))?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').into()),
        false => Err(String::from_utf8_lossy(&output.stderr).trim().into()),
    }
}
