//! The Chromium process, which the sessions share.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::{env, fs};

use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};
use tokio::task::spawn_blocking;

use super::devtools::{BROWSER, DevTools};
use crate::BoxError;
use crate::sandbox::ProcessGroup;
use crate::sandbox::environment::{trusted_dirs, trusted_program, values_of};

const NAMES: [&str; 4] = ["chromium", "chromium-browser", "google-chrome", "google-chrome-stable"];
const INHERITED: [&str; 3] = ["LANG", "LANGUAGE", "TZ"];
/// Chromium hands a `mailto:` link to one of these without asking, so it is given ones that do nothing.
const OPENERS: [&str; 2] = ["xdg-email", "xdg-open"];
/// This stops Chromium from contacting Google's servers when a page fails to load.
const PREFERENCES: &str = r#"{"alternate_error_pages": {"enabled": false}}"#;

/// Chromium wants its pipes as descriptors 3 and 4, which a shell can arrange without unsafe code.
const LAUNCHER: &str = r#"exec "$0" "$@" 3<&0 4>&1 </dev/null >/dev/null"#;

const FLAGS: [&str; 15] = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-startup-window",
    "--no-first-run",
    "--disable-gpu",
    "--disable-extensions",
    "--mute-audio",
    "--password-store=basic",
    // These stop Chromium's own background requests.
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-features=AutofillServerCommunication,HttpsUpgrades,HttpsFirstModeIncognito,MediaRouter,OptimizationHints,Translate",
    // These stop DNS lookups and UDP, which would bypass the proxy.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-quic",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
];

/// Dropping it kills the process too, but does not wait.
pub(super) struct Chromium {
    pub(super) devtools: Arc<DevTools>,
    group: ProcessGroup,
    process: Child,
    home: TempDir,
}

impl Chromium {
    pub(super) async fn start(program: Option<PathBuf>, workspace: PathBuf) -> Result<Self, BoxError> {
        let (command, home) = spawn_blocking(move || prepare(program, &workspace)).await??;
        let group = ProcessGroup::new().await?;
        let mut process = group.spawn(command)?;
        let pipes = (process.stdin.take(), process.stdout.take(), process.stderr.take());
        let (Some(input), Some(output), Some(log)) = pipes else {
            return Err("Chromium has no pipes.".into());
        };
        let startup_error = tokio::spawn(startup_error(log));
        let chromium = Self { devtools: DevTools::connect(input, output), group, process, home };

        // Each new tab waits until its listener is ready for its dialogs.
        let tabs = json!({
            "autoAttach": true, "waitForDebuggerOnStart": true, "flatten": true, "filter": [{"type": "page"}],
        });
        if chromium.devtools.send(BROWSER, "Target.setAutoAttach", tabs).await.is_err() {
            chromium.stop().await;
            return Err(format!("Chromium did not start: {}", startup_error.await?).into());
        }
        Ok(chromium)
    }

    pub(super) async fn stop(mut self) {
        self.group.kill().await;
        let _ = self.process.wait().await;
        let _ = spawn_blocking(|| drop(self.home)).await;
    }
}

/// Builds the command. Chromium gets an empty home, so it finds none of the user's profiles, certificates or keyrings.
fn prepare(program: Option<PathBuf>, workspace: &Path) -> Result<(Command, TempDir), BoxError> {
    let on_path = |name| trusted_program(name, workspace).ok();
    let program = program
        .or_else(|| NAMES.into_iter().find_map(on_path))
        .ok_or_else(|| format!("Chromium is not installed: none of {} is on PATH.", NAMES.join(", ")))?;
    let home = tempfile::Builder::new().prefix("chromium-").tempdir()?;
    let profile = home.path().join("profile");
    let stubs = home.path().join("bin");
    fs::create_dir_all(profile.join("Default"))?;
    fs::write(profile.join("Default/Preferences"), PREFERENCES)?;
    fs::create_dir(&stubs)?;
    for opener in OPENERS {
        symlink(on_path("true").unwrap_or("/bin/true".into()), stubs.join(opener))?;
    }

    let mut command = Command::new("/bin/sh");
    command.args(["-c", LAUNCHER]).arg(program).args(FLAGS);
    command.arg(format!("--user-data-dir={}", profile.display()));
    if rustix::process::geteuid().is_root() {
        // It will not start as root otherwise.
        command.arg("--no-sandbox");
    }
    command.env_clear().envs(values_of(INHERITED));
    command.env("PATH", env::join_paths([stubs].into_iter().chain(trusted_dirs(workspace)))?);
    command.env("HOME", home.path()).env("TMPDIR", home.path());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok((command, home))
}

/// Drains the log, and keeps the line that best explains a failure to start.
async fn startup_error(log: ChildStderr) -> String {
    let mut lines = BufReader::new(log).split(b'\n');
    let mut kept = String::new();
    while let Ok(Some(line)) = lines.next_segment().await {
        if !kept.contains("FATAL") && !line.trim_ascii().is_empty() {
            kept = String::from_utf8_lossy(&line).chars().take(500).collect();
        }
    }
    if kept.is_empty() { "it exited and gave no reason.".into() } else { kept }
}
