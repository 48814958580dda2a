//! Runs scripts on the other host through the program `ssh`.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{ChildStdout, Command, Stdio};

use crate::sandbox::environment;
use crate::sandbox::process::shell;
use crate::sandbox::process::shell::{BOOTSTRAP, MAX_ERROR_BYTES, READY, quoted};

/// With these, `ssh` never prompts, never hangs on a dead connection, and forwards nothing to the other host.
const OPTIONS: [&str; 7] = [
    "BatchMode=yes",
    "ConnectTimeout=15",
    "ServerAliveInterval=15",
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "RequestTTY=no",
];

#[derive(Clone, Debug)]
pub(super) struct Client {
    pub(super) host: String,
    /// The workspace on that host.
    pub(super) dir: String,
    pub(super) arguments: Vec<String>,
}

impl Client {
    /// Builds the `ssh` command. The remote command is constant, so the account's login shell never parses a model's
    /// text.
    pub(super) fn launcher(&self) -> Command {
        let mut ssh = Command::new("ssh");
        ssh.env_clear()
            .envs(environment::inherited())
            .envs(environment::named(|name| name == "SSH_AUTH_SOCK" || name.starts_with("KRB5")));
        ssh.args(&self.arguments).args(OPTIONS.iter().flat_map(|option| ["-o", option]));
        ssh.args(["--", &self.host, &format!("exec {}", BOOTSTRAP.map(quoted).join(" "))]);
        ssh
    }

    /// Runs a script in the workspace there, and has `take` read what it prints. This does blocking I/O.
    pub(super) fn run_script<T>(
        &self,
        script: &str,
        input: &[u8],
        take: impl FnOnce(&mut BufReader<ChildStdout>) -> io::Result<T>,
    ) -> io::Result<T> {
        let dir = quoted(self.dir.strip_prefix("~/").unwrap_or(&self.dir));
        let line = shell::line(&format!("cd -- {dir} || exit; {script}"));
        let mut child =
            self.launcher().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (Some(mut stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(line.as_bytes()).and_then(|()| stdin.write_all(input)));
            let stderr_text = scope.spawn(|| io::read_to_string(stderr.take(MAX_ERROR_BYTES)));
            let mut stdout = BufReader::new(stdout);
            let mut greeting = Vec::new();
            while !greeting.ends_with(READY.as_bytes()) && stdout.read_until(b'\n', &mut greeting)? > 0 {}
            let result = take(&mut stdout);
            // A reader that stops early has what it wants or an error of its own, so the exit status does not count.
            let is_whole = stdout.fill_buf()?.is_empty();
            if !is_whole {
                child.kill()?;
            }
            drop(stdout);
            let stderr_text = stderr_text.join().ok().and_then(Result::ok).unwrap_or_default();
            if !child.wait()?.success() && is_whole {
                return Err(io::Error::other(format!("on {}: {}", self.host, stderr_text.trim())));
            }
            result
        })
    }
}
