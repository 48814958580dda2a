//! The Landlock backend, with a seccomp filter for what Landlock does not cover.
//!
//! Landlock, seccomp and capabilities apply to a thread and to the processes that it starts. So a thread confines
//! itself, starts the shell and exits. The shell runs nothing until then, since it could trace that thread.

mod seccomp;

use std::path::{Path, PathBuf};
use std::sync::Once;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use super::session_dir::SessionDirs;
use super::{Backend, Probe};
use crate::sandbox::access::mount_plan::{Access, MountPlan};
use crate::sandbox::access::policy::PathPolicy;
use crate::sandbox::access::toolchains::TOOLCHAINS;
use crate::sandbox::process::group::ProcessGroup;
use crate::sandbox::process::shell::Shell;
use crate::sandbox::process::{Invocation, SandboxedShell, shell};
use crate::{BoxError, async_trait};

/// Earlier versions cannot stop a command from truncating any file.
const MIN_ABI: ABI = ABI::V3;
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
const GAPS: &str = "hidden or read-only paths inside a writable directory; seeing that other files and processes exist; changing \
    the modes and times of your files; CPU time, disk space, or the memory of all a command's processes together";

#[derive(Debug, Default)]
pub(crate) struct Landlock(SessionDirs);

pub(super) fn check() -> Result<(), BoxError> {
    ruleset()
        .map(drop)
        .map_err(|cause| format!("it needs Linux 6.2 or later with Landlock turned on ({cause})").into())
}

fn ruleset() -> Result<RulesetCreated, RulesetError> {
    let needed = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(MIN_ABI))?;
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

    async fn exposed(&self, policy: &PathPolicy) -> Result<Option<PathBuf>, BoxError> {
        let policy = policy.clone();
        let plan = tokio::task::spawn_blocking(move || MountPlan::of(&policy, Some(&TOOLCHAINS))).await??;
        Ok(first_exposed(&plan).cloned())
    }

    async fn open(&self, invocation: &Invocation) -> Result<SandboxedShell, BoxError> {
        check()?;
        let prepared = self.0.prepare(invocation, false).await?;
        let group = ProcessGroup::new().await?;
        warn_of_gap(&prepared.plan);
        let has_network = invocation.has_network;
        let mut launcher = shell::local();
        group.add(&mut launcher);
        let runtime = tokio::runtime::Handle::current();
        let start = move || {
            let confined = || {
                confine_thread(&prepared.plan, &prepared.temp_dir(), has_network)?;
                let _entered = runtime.enter();
                Ok::<_, BoxError>(shell::spawn(&mut launcher)?)
            };
            let child = std::thread::scope(|scope| scope.spawn(confined).join())
                .map_err(|_| "its thread panicked")??;
            Ok::<_, BoxError>((child, prepared))
        };
        let (child, prepared) = tokio::task::spawn_blocking(start).await??;
        // The mark is set from outside, since the seccomp filter stops the command from changing it.
        let id = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).ok_or("its shell has gone")?;
        let mark = Some(group.mark);
        let _ = prlimit(Some(id), Resource::Locks, Rlimit { current: mark, maximum: mark });
        let dir = prepared.temp_dir();
        Ok(prepared.into_shell(group, Shell::ready(child).await?, &dir, invocation))
    }
}

fn confine_thread(plan: &MountPlan, temp_dir: &Path, has_network: bool) -> Result<(), BoxError> {
    let read = AccessFs::from_read(MIN_ABI);
    let write = AccessFs::from_all(MIN_ABI) & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    let mut rules: Vec<_> =
        DEVICES.iter().map(Path::new).chain([temp_dir]).map(|path| (path.to_owned(), write)).collect();
    rules.push(("/proc".into(), read));
    for (path, access) in &plan.paths {
        match access {
            Access::Write => rules.push((path.clone(), write)),
            Access::Read => allow_reading(plan, path, &mut rules),
            Access::Hidden => {}
        }
    }
    let rules = rules.into_iter().flat_map(|(path, access)| path_beneath_rules([path], access));
    ruleset()?.add_rules(rules)?.restrict_self()?;
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    seccomp::restrict(has_network)
}

/// Landlock has only allow rules, so a directory that contains a hidden path gets a rule for each other entry.
fn allow_reading(plan: &MountPlan, path: &Path, rules: &mut Vec<(PathBuf, BitFlags<AccessFs>)>) {
    if !plan.paths.iter().any(|(below, access)| *access == Access::Hidden && below.starts_with(path)) {
        return rules.push((path.into(), AccessFs::from_read(MIN_ABI)));
    }
    let Ok(entries) = path.read_dir() else { return };
    rules.push((path.into(), AccessFs::ReadDir.into()));
    for entry in entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink())) {
        if plan.access(&entry.path()) != Access::Hidden {
            allow_reading(plan, &entry.path(), rules);
        }
    }
}

/// Landlock cannot deny anything inside a directory that it lets a command write to.
fn first_exposed(plan: &MountPlan) -> Option<&PathBuf> {
    plan.hidden().find(|path| path.ancestors().any(|above| plan.paths.get(above) == Some(&Access::Write)))
}

fn warn_of_gap(plan: &MountPlan) {
    static WARNED: Once = Once::new();
    if let Some(exposed) = first_exposed(plan) {
        WARNED.call_once(|| {
            tracing::warn!(
                "the sandbox is Landlock, which cannot keep commands from {}, since that is in a writable directory; move it out, or allow user namespaces",
                exposed.display()
            )
        });
    }
}
