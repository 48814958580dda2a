//! What bubblewrap and Landlock both need for a command: its view of this machine, and a folder of its session's own.

use std::any::Any;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use tempfile::TempDir;

use super::custody::{Custodies, Custody};
use super::environment::{self, Variables};
use super::kept::Kept;
use super::layout::Layout;
use super::shell::Shell;
use super::toolchains::Toolchains;
use super::{Bounds, Cell, Invocation, ProcessGroup, git_home};
use crate::{BoxError, SessionId};

static TOOLCHAINS: LazyLock<Toolchains> = LazyLock::new(Toolchains::find);

#[derive(Debug, Default)]
pub(super) struct Scratches {
    folders: Kept<SessionId, TempDir>,
    custodies: Arc<Custodies>,
}

pub(super) struct Scratch {
    pub(super) layout: Layout,
    /// It holds `home`, which stands in for the user's.
    pub(super) folder: PathBuf,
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
            let layout = Layout::of(&bounds, Some(&TOOLCHAINS))?;
            Ok(Scratch {
                custody: custodies.take(&layout, can_mask),
                layout,
                folder: folder.path().canonicalize()?,
                holder,
            })
        };
        tokio::task::spawn_blocking(survey).await?
    }
}

impl Scratch {
    /// `seen_as` is where the command finds the folder.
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
        }
    }
}

fn make_folder(bounds: &Bounds) -> Result<TempDir, BoxError> {
    let folder = tempfile::Builder::new()
        .prefix("broodline-")
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir()?;
    git_home::furnish(&folder.path().join("home"), bounds)?;
    Ok(folder)
}
