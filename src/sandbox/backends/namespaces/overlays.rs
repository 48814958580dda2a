//! Mounts a worktree's overlays in a namespace that its commands then start from.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use cap_std::fs::Dir;

use super::setup::Setup;
use crate::BoxError;
use crate::sandbox::backends::pre_exec;
use crate::sandbox::process::shell::BOOTSTRAP;
use crate::sandbox::worktree::overlays::{Layers, MERGED, Mounted};

/// A shell makes the namespaces, and exits once their files are open. This does blocking I/O.
pub(super) fn mount(overlays: &[Layers]) -> Result<Mounted, BoxError> {
    let mut launcher = Command::new(BOOTSTRAP[0]);
    launcher.args(&BOOTSTRAP[1..]).env_clear().stdin(Stdio::piped()).stdout(Stdio::piped());
    let setup = pre_exec::enter_namespaces(&mut launcher, Setup::for_overlays(overlays)?);
    let mut shell = launcher.spawn().map_err(|error| setup.explain(&error))?;
    let mounted = open(&mut shell, overlays);
    let _ = shell.kill();
    shell.wait()?;
    mounted
}

fn open(shell: &mut Child, overlays: &[Layers]) -> Result<Mounted, BoxError> {
    BufReader::new(shell.stdout.as_mut().ok_or("its shell has no pipes")?).read_line(&mut String::new())?;
    let process = Path::new("/proc").join(shell.id().to_string());
    let mut tops = Vec::new();
    for layers in overlays {
        let merged = process.join("root").join(layers.dir.strip_prefix("/")?).join(MERGED);
        tops.push(Dir::from_std_file(File::open(merged)?));
    }
    Ok(Mounted {
        user: File::open(process.join("ns/user"))?,
        mounts: File::open(process.join("ns/mnt"))?,
        tops,
    })
}
