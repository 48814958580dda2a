//! Checks that a container shares this process's files: it writes one in the workspace and one in the temporary directory.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::engine::{Client, Engine, output_of};
use super::volumes;
use crate::sandbox::quota::Quota;

const CHECK_IMAGE: &str =
    r#"for name in grep sort; do command -v $name || { echo "the image has no $name" >&2; exit 1; }; done"#;

#[derive(Debug, thiserror::Error)]
pub(super) enum ProbeError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(
        "a container cannot write in {}. The engine must see this directory at the same path, which it may not \
        if it runs in a virtual machine or on another host, or if Broodline is itself in a container: {cause}",
        dir.display()
    )]
    NotShared { dir: PathBuf, cause: io::Error },
    #[error("a file that a container writes in {} belongs to the user {owner}, and not to you", dir.display())]
    WrongOwner { dir: PathBuf, owner: u32 },
}

pub(super) async fn write_files(
    client: &Client,
    engine: &Engine,
    image: &str,
    workspace: &Path,
) -> Result<(), ProbeError> {
    let run = async |mount: Option<String>, script: &str| {
        let mut options = engine.options(Quota::COMMAND, false);
        options.extend(mount);
        output_of(&mut client.run(image, &options, &["/bin/sh", "-c", script]).1).await
    };
    run(None, CHECK_IMAGE).await?;
    for dir in [workspace.to_owned(), std::env::temp_dir()] {
        // A workspace may be read-only for the user too.
        let Ok(scratch) = tempfile::Builder::new().prefix(".probe-").tempdir_in(&dir) else { continue };
        let path = scratch.path().canonicalize()?;
        let written = run(Some(volumes::option(&path, Path::new("/tmp"), true)), ": > /tmp/file").await;
        let owner = match written.and_then(|_| path.join("file").metadata()) {
            Ok(file) => file.uid(),
            Err(cause) => return Err(ProbeError::NotShared { dir, cause }),
        };
        if owner != path.metadata()?.uid() {
            return Err(ProbeError::WrongOwner { dir, owner });
        }
    }
    Ok(())
}
