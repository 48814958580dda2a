//! The kernel's own sandbox, with seccomp for what it leaves open.
//!
//! Landlock, seccomp and capabilities all belong to a thread, and pass to what it starts. So a thread confines
//! itself, starts the shell and ends. The shell runs nothing until then, since it could trace that thread.

mod system_calls;

use std::path::{Path, PathBuf};
use std::sync::Once;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use super::layout::{Access, Layout};
use super::scratch::{Scratches, TOOLCHAINS};
use super::shell::{self, Shell};
use super::{Backend, Bounds, Cell, Invocation, Probe, ProcessGroup};
use crate::{BoxError, async_trait};

/// Before this, any file could be truncated.
const NEEDED: ABI = ABI::V3;
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
const GAPS: &str = "hidden or read-only paths inside a writable folder; seeing that other files and processes exist; changing \
    the modes and times of your files; CPU time, disk space, or the memory of all a command's processes together";

#[derive(Debug, Default)]
pub(super) struct Landlock(Scratches);

pub(super) fn check() -> Result<(), BoxError> {
    ruleset()
        .map(drop)
        .map_err(|cause| format!("it needs Linux 6.2 or later with Landlock turned on ({cause})").into())
}

fn ruleset() -> Result<RulesetCreated, RulesetError> {
    let needed = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(NEEDED))?;
    needed
        .set_compatibility(CompatLevel::BestEffort)
        .scope(Scope::Signal | Scope::AbstractUnixSocket)?
        .create()
}

#[async_trait]
impl Backend for Landlock {
    fn name(&self) -> Option<&'static str> {
        Some("landlock")
    }

    async fn probe(&self, _: &Path) -> Result<Probe, BoxError> {
        check().map(|()| Probe { backend: "landlock", gaps: GAPS, can_mask: false })
    }

    async fn exposed(&self, bounds: &Bounds) -> Result<Option<PathBuf>, BoxError> {
        let bounds = bounds.clone();
        let layout = tokio::task::spawn_blocking(move || Layout::of(&bounds, Some(&TOOLCHAINS))).await??;
        Ok(first_exposed(&layout).cloned())
    }

    async fn open(&self, job: &Invocation) -> Result<Cell, BoxError> {
        check()?;
        let (scratch, group) = (self.0.for_job(job, false).await?, ProcessGroup::new().await?);
        warn_of_gap(&scratch.layout);
        let (mut launcher, has_network) = (shell::local(), job.has_network);
        group.admit(&mut launcher);
        let runtime = tokio::runtime::Handle::current();
        let start = move || {
            let confined = || {
                confine_thread(&scratch.layout, &scratch.temporary(), has_network)?;
                let _entered = runtime.enter();
                Ok::<_, BoxError>(shell::spawn(&mut launcher)?)
            };
            let child = std::thread::scope(|scope| scope.spawn(confined).join())
                .map_err(|_| "its thread panicked")??;
            Ok::<_, BoxError>((child, scratch))
        };
        let (child, scratch) = tokio::task::spawn_blocking(start).await??;
        // From outside, since the filter lets nothing inside change the mark.
        let id = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).ok_or("its shell has gone")?;
        let _ = prlimit(
            Some(id),
            Resource::Locks,
            Rlimit { current: Some(group.mark), maximum: Some(group.mark) },
        );
        let folder = scratch.temporary();
        Ok(scratch.into_cell(group, Shell::ready(child).await?, &folder, job))
    }
}

fn confine_thread(layout: &Layout, temporary: &Path, has_network: bool) -> Result<(), BoxError> {
    let (read, write) = (
        AccessFs::from_read(NEEDED),
        AccessFs::from_all(NEEDED) & !(AccessFs::MakeChar | AccessFs::MakeBlock),
    );
    let mut rules: Vec<_> =
        DEVICES.iter().map(Path::new).chain([temporary]).map(|path| (path.to_owned(), write)).collect();
    rules.push(("/proc".into(), read));
    for (path, access) in &layout.paths {
        match access {
            Access::Write => rules.push((path.clone(), write)),
            Access::Read => allow_reading(layout, path, &mut rules),
            Access::Hidden => {}
        }
    }
    let rules = rules.into_iter().flat_map(|(path, access)| path_beneath_rules([path], access));
    ruleset()?.add_rules(rules)?.restrict_self()?;
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    system_calls::restrict(has_network)
}

/// Landlock can only allow, so a folder that holds something hidden is allowed piece by piece.
fn allow_reading(layout: &Layout, path: &Path, rules: &mut Vec<(PathBuf, BitFlags<AccessFs>)>) {
    if !layout.paths.iter().any(|(below, access)| *access == Access::Hidden && below.starts_with(path)) {
        return rules.push((path.into(), AccessFs::from_read(NEEDED)));
    }
    let Ok(entries) = path.read_dir() else { return };
    rules.push((path.into(), AccessFs::ReadDir.into()));
    for entry in entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink())) {
        if layout.access(&entry.path()) != Access::Hidden {
            allow_reading(layout, &entry.path(), rules);
        }
    }
}

/// Landlock cannot deny anything inside a folder that it lets a command write to.
fn first_exposed(layout: &Layout) -> Option<&PathBuf> {
    layout.hidden().find(|path| path.ancestors().any(|above| layout.paths.get(above) == Some(&Access::Write)))
}

fn warn_of_gap(layout: &Layout) {
    static WARNED: Once = Once::new();
    if let Some(exposed) = first_exposed(layout) {
        WARNED.call_once(|| {
            tracing::warn!(
                "the sandbox is Landlock, which cannot keep commands from {}, since that is in a writable folder; move it out, or allow user namespaces",
                exposed.display()
            )
        });
    }
}
