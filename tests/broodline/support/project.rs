//! A temporary project directory with a config, in which tests run the real binary.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use super::model_server::ModelServer;
use super::{assert_contains, eventually};

pub(crate) const KEY: &str = "sk-test-0123456789abcdef";
pub(crate) const UNATTENDED: &str = "[exec]\nask = \"never\"\n[sandbox]\nbackend = \"none\"\n";

pub(crate) struct Project {
    /// The project's directory, which is also the home directory.
    dir: TempDir,
    state_home: TempDir,
}

pub(crate) struct Running(Child);

#[derive(Debug)]
pub(crate) struct Finished {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Project {
    pub(crate) fn empty() -> Self {
        Self { dir: tempfile::tempdir().unwrap(), state_home: tempfile::tempdir().unwrap() }
    }

    /// Creates a project that uses the model `local/big` on this server, with `more` appended to its config.
    pub(crate) fn new(server: &ModelServer, more: &str) -> Self {
        let project = Self::empty();
        let provider =
            format!("[providers.local]\nbase_url = \"{}\"\nkeys = [\"${{TEST_KEY}}\"]\n", server.url);
        project.write("broodline.toml", format!("model = \"local/big\"\n{provider}{more}"));
        project
    }

    pub(crate) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(name)
    }

    fn state_dirs(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.state_home.path().join("broodline/projects"));
        entries.into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
    }

    /// Whether a command has made a default state directory.
    pub(crate) fn has_state(&self) -> bool {
        !self.state_dirs().is_empty()
    }

    /// A path in the one default state directory that commands have made.
    #[track_caller]
    pub(crate) fn state(&self, name: &str) -> PathBuf {
        let [dir] = self.state_dirs().try_into().unwrap();
        dir.join(name)
    }

    /// Runs a script in this subdirectory, with a name for git's commits, and returns what it printed.
    pub(crate) async fn git(&self, dir: &str, script: &str) -> String {
        let mut shell = self.program("sh");
        for role in ["AUTHOR", "COMMITTER"] {
            shell.env(format!("GIT_{role}_NAME"), "test").env(format!("GIT_{role}_EMAIL"), "test@localhost");
        }
        Running::from(shell.args(["-ec", script]).current_dir(self.path(dir)))
            .finish()
            .await
            .succeeded()
            .into()
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The command inherits no keys, base URLs, proxies or config from the real environment.
    pub(crate) fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.path(""))
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", self.path(""))
            .env("XDG_STATE_HOME", self.state_home.path());
        // No test may ask a cloud's real metadata server for credentials.
        command
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .env("NO_GCE_CHECK", "true")
            .env("AZURE_TOKEN_CREDENTIALS", "EnvironmentCredential");
        command
            .env("TEST_KEY", KEY)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        command
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_broodline"));
        command.args(arguments);
        command
    }

    pub(crate) fn start(&self, arguments: &[&str]) -> Running {
        Running::from(&mut self.command(arguments))
    }

    pub(crate) async fn run(&self, arguments: &[&str]) -> Finished {
        self.start(arguments).finish().await
    }

    pub(crate) async fn run_with_stdin(&self, arguments: &[&str], input: &[u8]) -> Finished {
        let mut running = Running::from(self.command(arguments).stdin(Stdio::piped()));
        // It may refuse the input before it has read it all.
        let _ = running.0.stdin.take().unwrap().write_all(input).await;
        running.finish().await
    }

    pub(crate) async fn rows(&self) -> Vec<Value> {
        serde_json::from_str(self.run(&["tree", "--json"]).await.succeeded()).unwrap()
    }
}

impl From<&mut Command> for Running {
    fn from(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }
}

impl Running {
    pub(crate) fn child(&mut self) -> &mut Child {
        &mut self.0
    }

    pub(crate) fn raise(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.0.id().unwrap().try_into().unwrap()).unwrap(), signal).unwrap();
    }

    pub(crate) async fn signal(self, signal: Signal) -> Finished {
        self.raise(signal);
        self.finish().await
    }

    pub(crate) async fn kill_9(self) {
        assert_eq!(self.signal(Signal::KILL).await.code, None, "it had already exited");
    }

    pub(crate) async fn finish(self) -> Finished {
        let output = eventually("the command to exit", self.0.wait_with_output()).await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let finished =
            Finished { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) };
        assert!(!finished.stderr.contains("panicked"), "{}", finished.stderr);
        finished
    }
}

impl Finished {
    #[track_caller]
    pub(crate) fn succeeded(&self) -> &str {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout.trim_end()
    }

    #[track_caller]
    pub(crate) fn failed(&self, code: i32, parts: &[&str]) {
        assert_eq!((self.code, self.stdout.as_str()), (Some(code), ""), "{}", self.stderr);
        assert_contains(&self.stderr, parts);
    }

    /// Checks the command's exit code and messages, and returns the JSON lines on its stdout.
    #[track_caller]
    pub(crate) fn printed(&self, code: i32, parts: &[&str]) -> Vec<Value> {
        assert_eq!(self.code, Some(code), "{self:#?}");
        assert_contains(&self.stderr, parts);
        self.events()
    }

    pub(crate) fn events(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
