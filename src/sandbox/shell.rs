//! A shell that has started, wherever that is, and waits for its script.
//!
//! The script and its variables go in by stdin. So no other user sees them in the list of processes, no login shell
//! reads them on the way, and a variable such as `LD_PRELOAD` cannot act on the program that sets the sandbox up.

use std::io;
use std::path::Path;
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

/// What comes before this is a banner, or a login script's chatter.
pub(super) const READY: &str = "broodline-ready\n";
/// The last character of the default `IFS` is a line end.
pub(super) const BOOT: [&str; 3] =
    ["/bin/sh", "-c", r#"n=${IFS#??}; echo broodline-ready; IFS= read -r line && eval "$line""#];

/// `PATH` is not searched, since a part of it may be in the workspace, where an agent could put a `bash` of its own.
const BASH_PATHS: [&str; 4] =
    ["/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash", "/run/current-system/sw/bin/bash"];

/// Pulling an image may take this long.
const TIME_TO_START: Duration = Duration::from_secs(600);
const MAX_COMPLAINT_BYTES: u64 = 2_000;

pub(super) struct Shell {
    pub(super) child: Child,
    pub(super) stdin: ChildStdin,
    pub(super) stdout: BufReader<ChildStdout>,
    pub(super) stderr: ChildStderr,
}

/// One word for a shell, whatever it holds.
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

/// The script as the one line that [`BOOT`] reads.
pub(super) fn line(script: &str) -> String {
    format!("eval {}\n", quoted(script).replace('\n', r#"'"$n"'"#))
}

/// A plain shell on this machine.
pub(super) fn local() -> Command {
    let mut command = Command::new(BOOT[0]);
    command.args(&BOOT[1..]).env_clear().env("PATH", "/usr/bin:/bin");
    command
}

/// `launcher` is a command that ends in running [`BOOT`].
pub(super) fn spawn(launcher: &mut Command) -> io::Result<Child> {
    launcher.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
}

impl Shell {
    /// An error is the launcher's complaint, and means that nothing has run.
    pub(super) async fn ready(mut child: Child) -> io::Result<Self> {
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(stdin), Some(stdout), Some(stderr)) = pipes else {
            return Err(io::Error::other("the shell has no pipes"));
        };
        let mut shell = Self { child, stdin, stdout: BufReader::new(stdout), stderr };
        tokio::time::timeout(TIME_TO_START, shell.greeting()).await??;
        Ok(shell)
    }

    async fn greeting(&mut self) -> io::Result<()> {
        let mut printed = Vec::new();
        while self.stdout.read_until(b'\n', &mut printed).await? > 0 {
            if printed.ends_with(READY.as_bytes()) {
                return Ok(());
            }
        }
        (&mut self.stderr).take(MAX_COMPLAINT_BYTES).read_to_end(&mut printed).await?;
        Err(io::Error::other(String::from_utf8_lossy(&printed).trim().to_owned()))
    }

    pub(super) async fn run(&mut self, script: &str) -> io::Result<()> {
        self.stdin.write_all(line(script).as_bytes()).await
    }
}
