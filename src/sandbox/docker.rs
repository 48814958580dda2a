//! A container for each session or agent, with the workspace mounted at its own path.
//!
//! A container's first process reads a pipe from us, so it ends, and `--rm` removes it, however this process dies. What
//! a crash of the engine or of the machine leaves is found by its labels.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::{Pid, getgid, getuid, test_kill_process};
use tokio::process::Command;
use tokio::sync::OnceCell;

use super::custody::Custodies;
use super::kept::Kept;
use super::layout::{Access, Cover, Layout};
use super::shell::{self, BOOT, Shell};
use super::{Backend, Cell, Invocation, Probe, ProcessGroup, View, environment};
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
const GAPS: &str = "disk space in the workspace";

/// The settings of the Docker back end.
pub struct Docker {
    image: String,
    scope: DockerScope,
    program: Option<PathBuf>,
    /// By who shares one, by the files that it masks, and by its options: a check has other limits, and a child no network.
    containers: Kept<(String, Vec<String>), Container>,
    /// An agent's last as long as this does.
    of_agents: Mutex<Vec<Arc<OnceCell<Arc<Container>>>>>,
    custodies: Arc<Custodies>,
    swept: OnceCell<()>,
}

/// Who shares a container.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DockerScope {
    /// The commands of one session, until its task is over.
    #[default]
    Session,
    /// Those of all an agent's sessions that have the same folders and limits.
    Agent,
}

struct Container {
    name: String,
    lifeline: Mutex<Shell>,
}

impl Docker {
    /// The image needs `/bin/sh`, `grep` and `sort`.
    pub fn new(image: impl Into<String>) -> Self {
        let (scope, program, containers, of_agents, custodies, swept) = Default::default();
        Self { image: image.into(), scope, program, containers, of_agents, custodies, swept }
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
        let mut client = Command::new(
            self.program.clone().map_or_else(|| environment::trusted_program("docker", workspace), Ok)?,
        );
        let own = environment::named(|name| {
            name.starts_with("DOCKER_") || ["XDG_RUNTIME_DIR", "SSH_AUTH_SOCK"].contains(&name)
        });
        client.env_clear().envs(environment::inherited()).envs(own);
        Ok(client)
    }

    async fn ask(&self, workspace: &Path, arguments: &[&str]) -> Result<String, BoxError> {
        let output =
            self.client(workspace)?.args(arguments).stdin(Stdio::null()).kill_on_drop(true).output().await?;
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).into()),
            false => Err(String::from_utf8_lossy(&output.stderr).trim().into()),
        }
    }

    async fn remove_orphans(&self, workspace: &Path) -> Result<(), BoxError> {
        let filter = format!("--filter=label=broodline.host={}", host());
        let listed = self
            .ask(workspace, &["ps", "--all", &filter, r#"--format={{.ID}} {{.Label "broodline.process"}}"#])
            .await?;
        for (id, owner) in listed.lines().filter_map(|line| line.split_once(' ')) {
            let owner = owner.parse().ok().filter(|id| *id > 0).and_then(Pid::from_raw);
            if owner.is_some_and(|owner| test_kill_process(owner) == Err(rustix::io::Errno::SRCH)) {
                // Another process may be first.
                let _ = self.ask(workspace, &["rm", "--force", id]).await;
            }
        }
        Ok(())
    }

    async fn run(&self, workspace: &Path, options: &[String]) -> Result<Container, BoxError> {
        self.swept.get_or_try_init(|| self.remove_orphans(workspace)).await?;
        let (name, mut client) =
            (format!("broodline-{}", uuid::Uuid::new_v4().simple()), self.client(workspace)?);
        client.arg("run").args(ISOLATION).args(options).arg(format!("--name={name}"));
        client.args([
            format!("--label=broodline.host={}", host()),
            format!("--label=broodline.process={}", std::process::id()),
        ]);
        client
            .arg(format!("--entrypoint={}", BOOT[0]))
            .args(["--", &self.image])
            .args(&BOOT[1..])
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

    async fn open(&self, job: &Invocation) -> Result<Cell, BoxError> {
        let (bounds, custodies) = (job.bounds.clone(), Arc::clone(&self.custodies));
        let survey = move || Layout::of(&bounds, None).map(|layout| (custodies.take(&layout, true), layout));
        let (custody, layout) = tokio::task::spawn_blocking(survey).await??;
        let (sharer, lease) = match self.scope {
            DockerScope::Session => (job.session.to_string(), job.lease.as_ref()),
            DockerScope::Agent => (job.agent.clone(), None),
        };
        let mut key = (format!("{sharer} {:?}", layout.masks()), options(job, &layout));
        let (container, holder) = loop {
            let (container, holder) =
                self.containers.get(key.clone(), lease, self.run(&layout.root, &key.1)).await?;
            if container.lifeline.lock().child.try_wait()?.is_none() || key.0.ends_with("+++") {
                break (container, holder);
            }
            // It has died, so its successor takes the next key.
            key.0.push('+');
        };
        if self.scope == DockerScope::Agent
            && !self.of_agents.lock().iter().any(|kept| Arc::ptr_eq(kept, &holder))
        {
            self.of_agents.lock().push(Arc::clone(&holder));
        }
        let launcher = || {
            let mut client = self.client(&layout.root)?;
            client.args(["exec", "--interactive", &container.name]).args(BOOT);
            Ok::<_, BoxError>(client)
        };
        let group = ProcessGroup::watched_by(launcher()?).await?;
        let shell = Shell::ready(shell::spawn(group.admit(&mut launcher()?))?).await?;
        let variables = ["HOME", "TMPDIR"].map(|name| (name.into(), "/tmp".into())).into();
        let view = View {
            layout: Arc::new(layout),
            has_namespaces: true,
            shares_loopback: true,
            temporary: "/tmp".into(),
        };
        Ok(Cell {
            custody: Some(custody),
            kept: Some(holder),
            view: Some(view),
            ..Cell::new(group, shell, variables)
        })
    }
}

fn options(job: &Invocation, layout: &Layout) -> Vec<String> {
    let mut options = vec![format!("--user={}:{}", getuid().as_raw(), getgid().as_raw())];
    options.extend((!job.has_network).then(|| "--network=none".into()));
    if job.quota.memory > 0 {
        options.extend(["memory", "memory-swap"].map(|option| format!("--{option}={}", job.quota.memory)));
    }
    options.extend((job.quota.cpus > 0.0).then(|| format!("--cpus={}", job.quota.cpus)));
    let mut mounts = layout.paths.clone();
    mounts.extend(layout.pinned.iter().map(|pin| (pin.clone(), Access::Write)));
    for (path, access) in &mounts {
        // The value is a line of CSV.
        let field = |name: &str| format!("\"{name}={}\"", path.to_string_lossy().replace('"', "\"\""));
        let (source, target) = (field("source"), field("target"));
        options.push(match access {
            Access::Write => format!("--mount=type=bind,{source},{target}"),
            Access::Read => format!("--mount=type=bind,{source},{target},readonly"),
            Access::Hidden if path.is_dir() && layout.cover(path) == Cover::Denied => {
                format!("--mount=type=tmpfs,{target},readonly,tmpfs-mode=0400")
            }
            Access::Hidden if path.is_dir() => format!("--mount=type=tmpfs,{target},readonly"),
            Access::Hidden => format!("--mount=type=bind,source=/dev/null,{target},readonly"),
        });
    }
    options
}

/// Where an owner's process id means something.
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
