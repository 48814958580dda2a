//! What the back ends that run this machine's programs need for a command: its view of this machine, and a folder of its session's own.

use std::any::Any;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use tempfile::TempDir;

use super::custody::{Custodies, Custody};
use super::environment::{self, Variables};
use super::git_home::GitHome;
use super::kept::Kept;
use super::layout::{Access, Layout};
use super::secrets::PLACEHOLDER;
use super::shell::Shell;
use super::toolchains::Toolchains;
use super::{Bounds, Cell, Invocation, ProcessGroup, View};
use crate::{BoxError, SessionId};

pub(super) static TOOLCHAINS: LazyLock<Toolchains> = LazyLock::new(Toolchains::find);

/// The part of a session's folder that its commands write to. It holds `home`, which stands in for the user's.
const TEMPORARY: &str = "tmp";
/// The part that they only read, so that we can write there without following a link of theirs.
const SHOWN: &str = "shown";
const PLACEHOLDER_FILE: &str = "placeholder";

#[derive(Debug, Default)]
pub(super) struct Scratches {
    folders: Kept<SessionId, SessionFolder>,
    custodies: Arc<Custodies>,
}

struct SessionFolder {
    /// With its links followed.
    path: PathBuf,
    git: GitHome,
    _removal: TempDir,
}

pub(super) struct Scratch {
    pub(super) layout: Layout,
    folder: PathBuf,
    can_mask: bool,
    custody: Arc<Custody>,
    holder: Arc<dyn Any + Send + Sync>,
}

impl Scratches {
    pub(super) async fn for_job(&self, job: &Invocation, can_mask: bool) -> Result<Scratch, BoxError> {
        let bounds = job.bounds.clone();
        let make = async { tokio::task::spawn_blocking(move || make_folder(&bounds)).await? };
        let (folder, holder) = self.folders.get(job.session, job.lease.as_ref(), make).await?;
        let (bounds, custodies) = (job.bounds.clone(), Arc::clone(&self.custodies));
        let survey = move || {
            let mut layout = Layout::of(&bounds, Some(&TOOLCHAINS))?;
            layout.paths.insert(folder.path.join(SHOWN), Access::Read);
            folder.git.write_excludes(&layout, &bounds.secrets.authored.paths())?;
            Ok(Scratch {
                custody: custodies.take(&layout, can_mask),
                layout,
                folder: folder.path.clone(),
                can_mask,
                holder,
            })
        };
        tokio::task::spawn_blocking(survey).await?
    }
}

impl Scratch {
    pub(super) fn temporary(&self) -> PathBuf {
        self.folder.join(TEMPORARY)
    }

    /// The file that is mounted in place of a secret.
    pub(super) fn placeholder(&self) -> PathBuf {
        self.folder.join(PLACEHOLDER_FILE)
    }

    /// `seen_as` is where the command finds the temporary folder.
    pub(super) fn into_cell(
        self,
        group: ProcessGroup,
        shell: Shell,
        seen_as: &Path,
        job: &Invocation,
    ) -> Cell {
        let mut variables: Variables = environment::inherited();
        // These would name folders that are out of reach, where their defaults are below the new home.
        variables.retain(|(name, _)| !name.starts_with("XDG_") && name != "GOPATH");
        variables.extend(TOOLCHAINS.variables.iter().cloned());
        let own = [("TMPDIR", seen_as.to_owned()), ("HOME", seen_as.join("home"))];
        variables.extend(own.map(|(name, path)| (name.into(), path.to_string_lossy().into())));
        Cell {
            group,
            shell,
            variables,
            data_limit: job.quota.memory,
            custody: Some(self.custody),
            kept: Some(self.holder),
            view: Some(View {
                layout: Arc::new(self.layout),
                has_namespaces: self.can_mask,
                shares_loopback: false,
                temporary: seen_as.into(),
            }),
        }
    }
}

fn make_folder(bounds: &Bounds) -> Result<SessionFolder, BoxError> {
    let folder = tempfile::Builder::new()
        .prefix("broodline-")
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir()?;
    let path = folder.path().canonicalize()?;
    fs::create_dir(path.join(SHOWN))?;
    fs::write(path.join(PLACEHOLDER_FILE), PLACEHOLDER)?;
    let git = GitHome::furnish(
        &path.join(TEMPORARY).join("home"),
        path.join(SHOWN).join("gitignore"),
        &bounds.real_root()?,
    )?;
    Ok(SessionFolder { path, git, _removal: folder })
}
