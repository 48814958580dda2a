//! A shell that has started, locally or remotely, and waits for its script.
//!
//! The script and its variables are sent on stdin. So other users cannot see them in the process list, no login shell
//! parses them, and a variable such as `LD_PRELOAD` cannot affect the program that sets up the sandbox.

use std::io;
use std::path::Path;
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

/// The shell prints this once it has started. Any earlier output is a banner or comes from a login script.
pub(crate) const READY: &str = "broodline-ready\n";
/// The command that reads and runs one line. `$n` is a newline, taken from the end of the default `IFS`.
pub(crate) const BOOTSTRAP: [&str; 3] =
    ["/bin/sh", "-c", r#"n=${IFS#??}; echo broodline-ready; IFS= read -r line && eval "$line""#];

/// `PATH` is not searched, since a part of it may be in the workspace, where an agent could put a `bash` of its own.
const BASH_PATHS: [&str; 4] =
    ["/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash", "/run/current-system/sw/bin/bash"];

/// Pulling an image may take this long.
const START_TIMEOUT: Duration = Duration::from_secs(600);
pub(crate) const MAX_ERROR_BYTES: u64 = 2_000;

pub(crate) struct Shell {
    pub(crate) child: Child,
    pub(crate) stdin: ChildStdin,
    pub(crate) stdout: BufReader<ChildStdout>,
    pub(crate) stderr: ChildStderr,
}

/// Quotes any text as one shell word.
pub(crate) fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Whether this machine has bash.
pub(crate) fn has_bash() -> bool {
    static FOUND: LazyLock<bool> = LazyLock::new(|| BASH_PATHS.iter().any(|path| Path::new(path).is_file()));
    *FOUND
}

/// The program and arguments that run a model's command with bash, or else with `sh`. The choice is made where the
/// command runs, which may be a container or another host.
pub(crate) fn command_line(command: &str) -> Vec<String> {
    let choose = format!(
        r#"for bash in {}; do [ -x $bash ] && exec $bash --norc -c -- "$1" bash; done; exec /bin/sh -c -- "$1""#,
        BASH_PATHS.join(" ")
    );
    ["/bin/sh", "-c", &choose, "sh", command].map(String::from).into()
}

/// Encodes a script as the one line that [`BOOTSTRAP`] reads.
pub(crate) fn line(script: &str) -> String {
    format!("eval {}\n", quoted(script).replace('\n', r#"'"$n"'"#))
}

/// A plain shell on this machine.
pub(crate) fn local() -> Command {
    let mut command = Command::new(BOOTSTRAP[0]);
    command.args(&BOOTSTRAP[1..]).env_clear().env("PATH", "/usr/bin:/bin");
    command
}

/// Spawns a launcher, which must end by running [`BOOTSTRAP`].
pub(crate) fn spawn(launcher: &mut Command) -> io::Result<Child> {
    launcher.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
}

impl Shell {
    /// Waits for the shell to start. An error holds the launcher's stderr, and means that nothing has run.
    pub(crate) async fn ready(mut child: Child) -> io::Result<Self> {
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(stdin), Some(stdout), Some(stderr)) = pipes else {
            return Err(io::Error::other("the shell has no pipes"));
        };
        let mut shell = Self { child, stdin, stdout: BufReader::new(stdout), stderr };
        tokio::time::timeout(START_TIMEOUT, shell.greeting()).await??;
        Ok(shell)
    }

    async fn greeting(&mut self) -> io::Result<()> {
        let mut printed = Vec::new();
        while self.stdout.read_until(b'\n', &mut printed).await? > 0 {
            if printed.ends_with(READY.as_bytes()) {
                return Ok(());
            }
        }
        (&mut self.stderr).take(MAX_ERROR_BYTES).read_to_end(&mut printed).await?;
        Err(io::Error::other(String::from_utf8_lossy(&printed).trim().to_owned()))
    }

    pub(crate) async fn run(&mut self, script: &str) -> io::Result<()> {
        self.stdin.write_all(line(script).as_bytes()).await
    }
}
