//! Fetches a repository's last commit. It is never checked out, so no hook, filter or submodule can run.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use std::{fs, io};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

use super::{Download, InstallError, InstallOptions, TIMEOUT, run_blocking};
use crate::sandbox::environment;

const SCHEMES: &str = "https:http:ssh:git:file";
/// What git needs to find the user's own config, credentials and proxy.
const INHERITED: [&str; 12] = [
    "PATH",
    "HOME",
    "XDG_CONFIG_HOME",
    "SSH_AUTH_SOCK",
    "SSL_CERT_FILE",
    "GIT_SSL_CAINFO",
    "http_proxy",
    "https_proxy",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "no_proxy",
    "NO_PROXY",
];
/// A prompt for credentials would hang unseen, since git runs in its own process group.
const UNATTENDED: [(&str, &str); 3] =
    [("GIT_TERMINAL_PROMPT", "0"), ("SSH_ASKPASS_REQUIRE", "force"), ("SSH_ASKPASS", "false")];
/// This overrides the repository's `.gitattributes`, which could omit files or run a filter.
const ATTRIBUTES: &str = "* -filter -export-ignore -export-subst\n";
const SIZE_CHECK_INTERVAL: Duration = Duration::from_millis(100);
const MAX_STDERR_BYTES: u64 = 4_096;

pub(super) struct Repository {
    url: String,
    branch: Option<String>,
}

/// Git does its fetching in other processes, which must not outlive a limit or a dropped future.
struct KillGroupOnDrop(Child);

impl Repository {
    /// Parses `SCHEME://...` or `USER@HOST:PATH`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (url, branch) = text.split_once('#').map_or((text, None), |(url, branch)| (url, Some(branch)));
        let (start, rest) = url.split_once(':')?;
        let is_url = if rest.starts_with("//") {
            SCHEMES.split(':').any(|scheme| scheme == start)
        } else {
            start.starts_with(char::is_alphanumeric) && start.contains('@') && !start.contains('/')
        };
        is_url.then(|| Self { url: url.into(), branch: branch.map(String::from) })
    }

    pub(super) async fn download(
        &self,
        clone: &Path,
        options: &InstallOptions,
    ) -> Result<Download, InstallError> {
        let mut command = git();
        command.args(["clone", "--quiet", "--bare", "--depth=1", "--no-tags", "--template="]);
        command.args(self.branch.iter().map(|branch| format!("--branch={branch}")));
        command.arg("--").arg(&self.url).arg(clone);
        tokio::select! {
            cloned = run(command, options.max_bytes) => cloned?,
            error = wait_until_too_large(clone, options.max_bytes) => return Err(error),
        };
        let info = clone.join("info");
        let override_attributes = move || {
            let written =
                fs::create_dir_all(&info).and_then(|()| fs::write(info.join("attributes"), ATTRIBUTES));
            written.map_err(InstallError::at(&info))
        };
        run_blocking(override_attributes).await?;
        let ask = |arguments: [&str; 3]| {
            let mut command = git();
            command.env("GIT_DIR", clone).args(arguments);
            run(command, options.max_bytes)
        };
        let commit = ask(["rev-list", "--max-count=1", "--all"]).await?;
        if commit.is_empty() {
            return Err(InstallError::invalid("the repository has no commit"));
        }
        let name = self.url.trim_end_matches('/').trim_end_matches(".git").rsplit(['/', ':']).next();
        Ok(Download {
            zip: ask(["archive", "--format=zip", "HEAD"]).await?,
            part: None,
            name: name.unwrap_or_default().into(),
            version: String::from_utf8_lossy(&commit).into(),
        })
    }
}

fn git() -> Command {
    let mut command = Command::new("git");
    command.env_clear().envs(environment::values_of(INHERITED)).envs(UNATTENDED);
    command.env("GIT_ALLOW_PROTOCOL", SCHEMES);
    command.args(["-c", "core.hooksPath=/dev/null"]).process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

async fn run(mut command: Command, max_bytes: u64) -> Result<Vec<u8>, InstallError> {
    let broken = |error: io::Error| InstallError::fetch(format!("git cannot be run: {error}"));
    let mut group = KillGroupOnDrop(command.spawn().map_err(broken)?);
    let pipes = group.0.stdout.take().zip(group.0.stderr.take());
    let (stdout, mut stderr) = pipes.ok_or_else(|| broken(io::ErrorKind::BrokenPipe.into()))?;
    let output = async {
        let mut bytes = Vec::new();
        stdout.take(max_bytes.saturating_add(1)).read_to_end(&mut bytes).await.map_err(broken)?;
        if bytes.len() as u64 > max_bytes { Err(InstallError::TooManyBytes(max_bytes)) } else { Ok(bytes) }
    };
    let stderr_start = async {
        let mut bytes = Vec::new();
        (&mut stderr).take(MAX_STDERR_BYTES).read_to_end(&mut bytes).await.map_err(broken)?;
        tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await.map_err(broken)?;
        Ok(bytes)
    };
    let finish = async {
        let (output, stderr_start) = tokio::try_join!(output, stderr_start)?;
        if !group.0.wait().await.map_err(broken)?.success() {
            let cause = String::from_utf8_lossy(&stderr_start);
            return Err(InstallError::fetch(format!("git failed: {cause}")));
        }
        Ok(output)
    };
    let late = |_| InstallError::fetch(format!("git did not finish in {} s", TIMEOUT.as_secs()));
    tokio::time::timeout(TIMEOUT, finish).await.map_err(late)?
}

/// Resolves once the clone is too large. Git has no such limit of its own.
async fn wait_until_too_large(clone: &Path, max_bytes: u64) -> InstallError {
    loop {
        tokio::time::sleep(SIZE_CHECK_INTERVAL).await;
        let packs = clone.join("objects/pack");
        let size = run_blocking(move || {
            let files = fs::read_dir(packs).into_iter().flatten().flatten();
            Ok(files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum::<u64>())
        });
        if size.await.is_ok_and(|size| size > max_bytes) {
            return InstallError::TooManyBytes(max_bytes);
        }
    }
}

impl Drop for KillGroupOnDrop {
    fn drop(&mut self) {
        // A child has an id only until it is reaped, so this cannot signal an unrelated group.
        if let Some(id) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(id, Signal::KILL);
        }
    }
}
