//! Commands and files on another host. That host is the boundary: there, a command has all the account's rights.

mod remote_place;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::sync::Arc;

use super::kept::Kept;
use super::shell::{self, BOOT, READY, Shell, quoted};
use super::{Backend, Bounds, Cell, Invocation, Place, Probe, ProcessGroup, environment, local_place};
use crate::{BoxError, SessionId, async_trait};

/// It never asks, never hangs on a dead link, and lends the other host nothing of ours.
const OPTIONS: [&str; 7] = [
    "BatchMode=yes",
    "ConnectTimeout=15",
    "ServerAliveInterval=15",
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "RequestTTY=no",
];
const GAPS: &str = "anything on the other host but time, and each process's memory: a command there has the account's files and network";

/// The settings of the SSH back end.
#[derive(Clone, Debug)]
pub struct Ssh {
    host: String,
    folder: String,
    arguments: Vec<String>,
    temporary: Arc<Kept<SessionId, Temporary>>,
}

/// A session's own folder on the other host. Dropping it blocks.
struct Temporary {
    ssh: Ssh,
    path: String,
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let _ = self.ssh.converse(&format!("rm -rf -- {}", quoted(&self.path)), &[], |_| Ok(()));
    }
}

impl Ssh {
    /// `host` is as for `ssh`, which must get in without asking, and runs Linux. `folder` is the workspace there.
    pub fn new(host: impl Into<String>, folder: impl Into<String>) -> Self {
        Self { host: host.into(), folder: folder.into(), arguments: Vec::new(), temporary: Arc::default() }
    }

    /// Gives `ssh` these arguments too, such as `-p 2222`, a word each.
    pub fn arguments(mut self, words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.arguments.extend(words.into_iter().map(Into::into));
        self
    }

    /// Its remote command is always the same, so the account's login shell reads none of our text.
    fn launcher(&self) -> Command {
        let mut ssh = Command::new("ssh");
        ssh.env_clear()
            .envs(environment::inherited())
            .envs(environment::named(|name| name == "SSH_AUTH_SOCK" || name.starts_with("KRB5")));
        ssh.args(&self.arguments).args(OPTIONS.iter().flat_map(|option| ["-o", option]));
        ssh.args(["--", &self.host, &format!("exec {}", BOOT.map(quoted).join(" "))]);
        ssh
    }

    /// Runs a script in the workspace there, and has `take` read what it prints. It blocks.
    fn converse<T>(
        &self,
        script: &str,
        input: &[u8],
        take: impl FnOnce(&mut BufReader<ChildStdout>) -> io::Result<T>,
    ) -> io::Result<T> {
        let folder = quoted(self.folder.strip_prefix("~/").unwrap_or(&self.folder));
        let line = shell::line(&format!("cd -- {folder} || exit; {script}"));
        let mut child =
            self.launcher().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (taken, complaint) = std::thread::scope(|scope| {
            scope.spawn(|| {
                stdin.map(|mut stdin| stdin.write_all(line.as_bytes()).and_then(|()| stdin.write_all(input)))
            });
            let complaint =
                scope.spawn(|| stderr.and_then(|stderr| io::read_to_string(stderr.take(2_000)).ok()));
            let taken = stdout
                .map(BufReader::new)
                .ok_or(io::Error::from(io::ErrorKind::BrokenPipe))
                .and_then(|mut stdout| {
                    let mut greeting = Vec::new();
                    while !greeting.ends_with(READY.as_bytes())
                        && stdout.read_until(b'\n', &mut greeting)? > 0
                    {}
                    let taken = take(&mut stdout);
                    // Whoever stops reading early has what it wants, or an error of its own.
                    let is_whole = stdout.fill_buf()?.is_empty();
                    if !is_whole {
                        child.kill()?;
                    }
                    Ok((taken, is_whole))
                });
            (taken, complaint.join().ok().flatten().unwrap_or_default())
        });
        match (taken?, child.wait()?.success()) {
            ((_, true), false) => Err(io::Error::other(format!("on {}: {}", self.host, complaint.trim()))),
            ((taken, _), _) => taken,
        }
    }
}

#[async_trait]
impl Backend for Ssh {
    fn name(&self) -> Option<&'static str> {
        Some("ssh")
    }

    async fn probe(&self, _: &Path) -> Result<Probe, BoxError> {
        let ssh = self.clone();
        tokio::task::spawn_blocking(move || ssh.converse(":", &[], |_| Ok(()))).await??;
        Ok(Probe { backend: "ssh", gaps: GAPS, can_mask: true })
    }

    async fn open(&self, job: &Invocation) -> Result<Cell, BoxError> {
        let ssh = self.clone();
        let make = move || {
            let path = ssh.converse(r#"printf %s "$(mktemp -d)""#, &[], |printed| {
                io::read_to_string(printed.take(4_096))
            })?;
            if path.starts_with('/') {
                Ok(Temporary { ssh, path })
            } else {
                Err("`mktemp -d` failed there".into())
            }
        };
        let make = async { tokio::task::spawn_blocking(make).await? };
        let (temporary, holder) = self.temporary.get(job.session, job.lease.as_ref(), make).await?;
        let group = ProcessGroup::watched_by(self.launcher().into()).await?;
        let shell = Shell::ready(shell::spawn(group.admit(&mut self.launcher().into()))?).await?;
        let variables = vec![("TMPDIR".into(), temporary.path.clone())];
        Ok(Cell { data_limit: job.quota.memory, kept: Some(holder), ..Cell::new(group, shell, variables) })
    }

    fn is_local(&self) -> bool {
        false
    }

    /// What is open for reading on this machine, such as a skill, is read here.
    fn locate(&self, bounds: &Bounds, path: &str) -> Result<Box<dyn Place>, BoxError> {
        match bounds.readable.iter().find(|folder| Path::new(path).starts_with(folder)) {
            Some(folder) => {
                let root = PathBuf::from("/dev/null");
                local_place::locate(
                    &Bounds { root, readable: vec![folder.clone()], writable: Vec::new(), ..bounds.clone() },
                    path,
                )
            }
            None => remote_place::locate(self.clone(), bounds, path),
        }
    }
}
