use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustix::process::geteuid;

use super::secrets::{self, Secrets};

/// The configs of other agents, and the files by which editors run a program.
pub(super) const AGENT_CONFIGS: [&str; 30] = [
    ".aider.conf.yml",
    ".amazonq",
    ".claude",
    ".claude.json",
    ".clinerules",
    ".codex",
    ".continue",
    ".crush.json",
    ".cursor",
    ".devcontainer",
    ".devcontainer.json",
    ".factory",
    ".gemini",
    ".idea/runConfigurations",
    ".idea/watcherTasks.xml",
    ".kilocode",
    ".kiro",
    ".mcp.json",
    ".opencode",
    ".qwen",
    ".roo",
    ".vscode/launch.json",
    ".vscode/mcp.json",
    ".vscode/tasks.json",
    ".windsurf",
    ".zed/debug.json",
    ".zed/settings.json",
    ".zed/tasks.json",
    "opencode.json",
    "opencode.jsonc",
];

/// What one session may reach. Every path but the root is absolute, with its links followed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bounds {
    pub(crate) root: PathBuf,
    pub(crate) readable: Vec<PathBuf>,
    pub(crate) writable: Vec<PathBuf>,
    /// Those of the two above that the user named, and so may open a secret.
    pub(crate) opened: Vec<PathBuf>,
    pub(crate) hidden: Vec<PathBuf>,
    pub(crate) secrets: Arc<Secrets>,
    /// Whether the tracked files that a pattern hides are left in sight, as our own git commands need.
    pub(crate) shows_tracked: bool,
    pub(crate) read_only: Vec<PathBuf>,
    pub(crate) read_only_names: Vec<String>,
}

impl Bounds {
    /// A workspace with the guards that every one has.
    pub(crate) fn around(root: PathBuf) -> Self {
        let read_only_names =
            AGENT_CONFIGS.iter().chain([&secrets::STATE_FOLDER]).map(|name| name.to_string()).collect();
        Self { root, read_only_names, ..Self::default() }
    }

    /// Opens these paths. A secret that is opened for reading stays read-only, though the workspace is writable.
    pub(crate) fn open(&mut self, readable: &[PathBuf], writable: &[PathBuf]) {
        self.readable.extend_from_slice(readable);
        self.writable.extend_from_slice(writable);
        self.opened.extend(readable.iter().chain(writable).cloned());
        let secrets = readable.iter().filter(|path| secrets::has_secrets_name(path) && path.is_file());
        self.read_only.extend(secrets.filter(|path| !writable.contains(path)).cloned());
    }

    pub(crate) fn resolved(path: &Path) -> PathBuf {
        resolved_or_as_given(path)
    }

    pub(super) fn real_root(&self) -> Result<PathBuf, String> {
        let root = self.root.canonicalize().and_then(|root| {
            if is_locked(&root.metadata()?) { Err(io::ErrorKind::PermissionDenied.into()) } else { Ok(root) }
        });
        root.map_err(|error| format!("the workspace {} cannot be opened: {error}", self.root.display()))
    }

    /// Whether `hidden` keeps this path out of reach. What is granted inside a hidden folder stays granted, as a
    /// worktree or a skill in the state folder is.
    pub(super) fn is_hidden_by(&self, hidden: &Path, root: &Path, path: &Path) -> bool {
        let mut granted = self.readable.iter().chain(&self.writable).map(PathBuf::as_path).chain([root]);
        is_within(path, hidden)
            && !granted.any(|top| path.starts_with(top) && top.starts_with(hidden) && top != hidden)
    }

    /// Whether the user has opened this secret, or a folder that holds it. One that holds a whole workspace opens none.
    pub(super) fn opens<'a>(
        &self,
        secret: &Path,
        workspaces: impl Iterator<Item = &'a Path> + Clone,
    ) -> bool {
        let holds_workspace =
            |opened: &Path| workspaces.clone().any(|workspace| workspace.starts_with(opened));
        self.opened.iter().any(|opened| secret.starts_with(opened) && !holds_workspace(opened))
    }

    /// The paths that the read-only names stand for at the top of the workspace, and the targets of those that go
    /// through a link. A name with two parts also counts from the parent, since the workspace may be its first part.
    pub(super) fn named_read_only_paths(&self, root: &Path) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for name in self.read_only_names.iter().filter(|name| *name != ".git") {
            let candidates = root.ancestors().take(2).map(|base| base.join(name));
            for path in candidates.filter(|path| path.starts_with(root) && path != root) {
                let has_link = path.is_symlink() || path.parent().is_some_and(Path::is_symlink);
                if has_link && let Ok(target) = resolve(&path) {
                    paths.extend((!root.starts_with(&target)).then_some(target));
                }
                paths.push(path);
            }
        }
        paths.retain(|path| !self.writable.contains(path));
        paths
    }

    /// A workspace may itself lie in a read-only folder, as a worktree does in the state folder.
    pub(super) fn read_only_for<'a>(&'a self, root: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        self.read_only.iter().filter(move |path| !root.starts_with(path))
    }

    pub(super) fn has_read_only_name(&self, relative: &Path) -> bool {
        self.read_only_names.iter().any(|name| relative.ancestors().any(|above| ends_with_name(above, name)))
    }

    /// Whether `path`, which is in the writable directory `top`, has a read-only name or lies below one.
    ///
    /// A workspace may itself be such a directory, so names count from its checkout, or else from `/`. They do not count
    /// above the nearest directory that the user has opened for writing, except for `.git`.
    pub(super) fn is_read_only_by_name(&self, root: &Path, top: &Path, path: &Path) -> bool {
        let origin = if top == root {
            let checkout = root.ancestors().find(|above| above.join(".git").exists());
            checkout.and_then(Path::parent).unwrap_or(Path::new("/"))
        } else {
            top
        };
        let relative = path.strip_prefix(origin).unwrap_or(path);
        let is_in_git = relative.iter().any(|part| part.eq_ignore_ascii_case(".git"));
        let opened =
            self.writable.iter().filter(|opened| path.starts_with(opened) && opened.starts_with(origin));
        match opened.max().and_then(|opened| path.strip_prefix(opened).ok()) {
            Some(below_opened) if !is_in_git => self.has_read_only_name(below_opened),
            _ => self.has_read_only_name(relative),
        }
    }
}

/// Letter case is ignored, since the file system may ignore it.
fn ends_with_name(path: &Path, name: &str) -> bool {
    let mut parts = path.iter().rev();
    name.rsplit('/').all(|wanted| parts.next().is_some_and(|part| part.eq_ignore_ascii_case(wanted)))
}

/// Whether this is a folder that we cannot look through for secrets, but that a command could unlock with `chmod`.
pub(super) fn is_locked(metadata: &Metadata) -> bool {
    const OWNER_CAN_LIST: u32 = 0o500;
    metadata.is_dir()
        && metadata.mode() & OWNER_CAN_LIST != OWNER_CAN_LIST
        && metadata.uid() == geteuid().as_raw()
}

/// Letter case is ignored, since the file system may ignore it.
pub(super) fn is_within(path: &Path, top: &Path) -> bool {
    let (path, top) = (path.as_os_str().as_encoded_bytes(), top.as_os_str().as_encoded_bytes());
    path.split_at_checked(top.len()).is_some_and(|(start, rest)| {
        matches!(rest.first(), None | Some(b'/')) && start.eq_ignore_ascii_case(top)
    })
}

pub(super) fn resolved_or_as_given(path: &Path) -> PathBuf {
    std::path::absolute(path).and_then(|path| resolve(&path)).unwrap_or_else(|_| path.into())
}

/// Follows every link in the part of an absolute path that exists.
pub(super) fn resolve(path: &Path) -> io::Result<PathBuf> {
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok()).unwrap_or(path);
    let mut resolved = existing.canonicalize()?;
    for part in path.components().skip(existing.components().count()) {
        match part {
            Component::Normal(name) => resolved.push(name),
            _ => return Err(io::Error::new(io::ErrorKind::NotFound, "a folder before `..` does not exist")),
        }
    }
    Ok(resolved)
}
