//! The Docker backend: a container for each session or agent, with the workspace mounted at its own path.
//!
//! A container's first process reads a pipe from this process. So it exits, and `--rm` removes the container, however
//! this process dies. Containers left by a crash of the engine or the machine are found by their labels.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::{Pid, getgid, getuid, test_kill_process};
use tokio::process::Command;
use tokio::sync::OnceCell;

use super::weak_cache::WeakCache;
use super::{Backend, Probe};
use crate::sandbox::access::mount_plan::{Access, MountPlan};
use crate::sandbox::access::protected_files::ProtectedFiles;
use crate::sandbox::access::view::View;
use crate::sandbox::environment;
use crate::sandbox::process::group::ProcessGroup;
use crate::sandbox::process::shell::{BOOTSTRAP, Shell};
use crate::sandbox::process::{Invocation, SandboxedShell, shell};
use crate::sandbox::secrets::Mask;
use crate::{BoxError, async_trait};

const ISOLATION: [&str; 8] = [
    "--rm",
    "--interactive",
    "--init",
    "--read-only",
    "--cap-drop=ALL",
    "--security-opt=no-new-privileges",
    "--pids-limit=1024",
    "--tmpfs=/tmp:exec,mode=1777",
];
const MAX_RESTARTS: u32 = 3;
const GAPS: &str = "disk space in the workspace";

/// The settings of the Docker backend.
pub struct Docker {
    image: String,
    scope: DockerScope,
    program: Option<PathBuf>,
    containers: WeakCache<ContainerKey, Container>,
    /// This keeps each agent's containers alive for as long as the backend exists.
    agent_containers: Mutex<Vec<Arc<OnceCell<Arc<Container>>>>>,
    protected_files: Arc<ProtectedFiles>,
    orphans_removed: OnceCell<()>,
}

/// Who shares a container.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DockerScope {
    /// The commands of one session share a container until its task ends.
    #[default]
    Session,
    /// All the sessions of an agent that have the same directories and limits share one.
    Agent,
}

/// Commands share a container only if all of this is the same.
#[derive(Clone, PartialEq, Eq, Hash)]
struct ContainerKey {
    /// The session or the agent, depending on the scope.
    owner: String,
    masks: Vec<(PathBuf, u64)>,
    /// These differ within a session, since a check has other limits.
    options: Vec<String>,
    /// A dead container stays in the cache while it has users, so its successor has the next number.
    restarts: u32,
}

struct Container {
    name: String,
    lifeline: Mutex<Shell>,
}

impl Docker {
    /// Uses this image, which needs `/bin/sh`, `grep` and `sort`.
    pub fn new(image: impl Into<String>) -> Self {
        Self {
            image: image.into(),
            scope: DockerScope::default(),
            program: None,
            containers: WeakCache::default(),
            agent_containers: Mutex::default(),
            protected_files: Arc::default(),
            orphans_removed: OnceCell::new(),
        }
    }

    /// Sets who shares a container.
    pub fn scope(self, scope: DockerScope) -> Self {
        Self { scope, ..self }
    }

    /// Uses this program in place of `docker`.
    pub fn program(self, program: impl Into<PathBuf>) -> Self {
        Self { program: Some(program.into()), ..self }
    }

    fn client(&self, workspace: &Path) -> Result<Command, BoxError> {
        let mut client = Command::new(match &self.program {
            Some(program) => program.clone(),
            None => environment::trusted_program("docker", workspace)?,
        });
        let own = environment::named(|name| {
            name.starts_with("DOCKER_") || ["XDG_RUNTIME_DIR", "SSH_AUTH_SOCK"].contains(&name)
        });
        client.env_clear().envs(environment::inherited()).envs(own);
        Ok(client)
    }

    async fn query(&self, workspace: &Path, arguments: &[&str]) -> Result<String, BoxError> {
        let output =
            self.client(workspace)?.args(arguments).stdin(Stdio::null()).kill_on_drop(true).output().await?;
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).trim().into());
        }
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }

    async fn remove_orphans(&self, workspace: &Path) -> Result<(), BoxError> {
        let filter = format!("--filter=label=broodline.host={}", host());
        let listed = self
            .query(workspace, &["ps", "--all", &filter, r#"--format={{.ID}} {{.Label "broodline.process"}}"#])
            .await?;
        for (id, owner) in listed.lines().filter_map(|line| line.split_once(' ')) {
            let owner = owner.parse().ok().filter(|id| *id > 0).and_then(Pid::from_raw);
            if owner.is_some_and(|owner| test_kill_process(owner) == Err(rustix::io::Errno::SRCH)) {
                // Another process may have removed it already.
                let _ = self.query(workspace, &["rm", "--force", id]).await;
            }
        }
        Ok(())
    }

    async fn run(&self, workspace: &Path, options: &[String]) -> Result<Container, BoxError> {
        self.orphans_removed.get_or_try_init(|| self.remove_orphans(workspace)).await?;
        let name = format!("broodline-{}", uuid::Uuid::new_v4().simple());
        let mut client = self.client(workspace)?;
        client.arg("run").args(ISOLATION).args(options).arg(format!("--name={name}"));
        client.args([
            format!("--label=broodline.host={}", host()),
            format!("--label=broodline.process={}", std::process::id()),
        ]);
        client
            .arg(format!("--entrypoint={}", BOOTSTRAP[0]))
            .args(["--", &self.image])
            .args(&BOOTSTRAP[1..])
            .process_group(0);
        Ok(Container { name, lifeline: Mutex::new(Shell::ready(shell::spawn(&mut client)?).await?) })
    }
}

#[async_trait]
impl Backend for Docker {
    fn name(&self) -> Option<&'static str> {
        Some("docker")
    }

    async fn probe(&self, workspace: &Path) -> Result<Probe, BoxError> {
        self.remove_orphans(workspace).await.map(|()| Probe { backend: "docker", gaps: GAPS, can_mask: true })
    }

    fn uses_host_programs(&self) -> bool {
        false
    }

    async fn open(&self, invocation: &Invocation) -> Result<SandboxedShell, BoxError> {
        let policy = invocation.policy.clone();
        let protected_files = Arc::clone(&self.protected_files);
        let make_plan =
            move || MountPlan::of(&policy, None).map(|plan| (protected_files.take(&plan, true), plan));
        let (restore_guard, plan) = tokio::task::spawn_blocking(make_plan).await??;
        let (owner, lease) = match self.scope {
            DockerScope::Session => (invocation.session.to_string(), invocation.lease.as_ref()),
            DockerScope::Agent => (invocation.agent.clone(), None),
        };
        let mut key =
            ContainerKey { owner, masks: plan.masks(), options: options(invocation, &plan), restarts: 0 };
        let (container, keep_alive) = loop {
            let (container, keep_alive) =
                self.containers.get(key.clone(), lease, self.run(&plan.root, &key.options)).await?;
            let is_running = container.lifeline.lock().child.try_wait()?.is_none();
            if is_running || key.restarts == MAX_RESTARTS {
                break (container, keep_alive);
            }
            key.restarts += 1;
        };
        if self.scope == DockerScope::Agent
            && !self.agent_containers.lock().iter().any(|held| Arc::ptr_eq(held, &keep_alive))
        {
            self.agent_containers.lock().push(Arc::clone(&keep_alive));
        }
        let launcher = || {
            let mut client = self.client(&plan.root)?;
            client.args(["exec", "--interactive", &container.name]).args(BOOTSTRAP);
            Ok::<_, BoxError>(client)
        };
        let group = ProcessGroup::with_launcher(launcher()?).await?;
        let shell = Shell::ready(shell::spawn(group.add(&mut launcher()?))?).await?;
        let variables = ["HOME", "TMPDIR"].map(|name| (name.into(), "/tmp".into())).into();
        let view = View {
            plan: Arc::new(plan),
            has_namespaces: true,
            shares_loopback: true,
            temp_dir: "/tmp".into(),
        };
        Ok(SandboxedShell {
            restore_guard: Some(restore_guard),
            keep_alive: Some(keep_alive),
            view: Some(view),
            ..SandboxedShell::new(group, shell, variables)
        })
    }
}

fn options(invocation: &Invocation, plan: &MountPlan) -> Vec<String> {
    let mut options = vec![format!("--user={}:{}", getuid().as_raw(), getgid().as_raw())];
    if !invocation.has_network {
        options.push("--network=none".into());
    }
    if invocation.quota.memory > 0 {
        options.extend(
            ["memory", "memory-swap"].map(|option| format!("--{option}={}", invocation.quota.memory)),
        );
    }
    if invocation.quota.cpus > 0.0 {
        options.push(format!("--cpus={}", invocation.quota.cpus));
    }
    let mut mounts = plan.paths.clone();
    mounts.extend(plan.pinned.iter().map(|pin| (pin.clone(), Access::Write)));
    for (path, access) in &mounts {
        // Docker parses the value of `--mount` as CSV.
        let field = |name: &str| format!("\"{name}={}\"", path.to_string_lossy().replace('"', "\"\""));
        let (source, target) = (field("source"), field("target"));
        options.push(match access {
            Access::Write => format!("--mount=type=bind,{source},{target}"),
            Access::Read => format!("--mount=type=bind,{source},{target},readonly"),
            Access::Hidden if path.is_dir() && plan.mask_for(path) == Mask::Denied => {
                format!("--mount=type=tmpfs,{target},readonly,tmpfs-mode=0400")
            }
            Access::Hidden if path.is_dir() => format!("--mount=type=tmpfs,{target},readonly"),
            Access::Hidden => format!("--mount=type=bind,source=/dev/null,{target},readonly"),
        });
    }
    options
}

/// The host name, which labels containers because an owner's process id is only meaningful on its own host.
fn host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

impl std::fmt::Debug for Docker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Docker")
            .field("image", &self.image)
            .field("scope", &self.scope)
            .finish_non_exhaustive()
    }
}
