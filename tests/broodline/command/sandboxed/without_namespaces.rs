//! The default sandbox where user namespaces do not work. The binary runs in a namespace of the test's own, in which
//! further ones fail.

use super::{on, shell};
use crate::support::project::{Finished, Project, Running};
use crate::support::{assert_contains, skip};

/// As under Docker's default seccomp filter.
const NO_UNSHARE: &str = "echo 0 > /proc/sys/user/max_user_namespaces";
/// The namespaces can be made and a mount then fails, as under Ubuntu's AppArmor. The kernel mounts no new `/proc` while
/// a part of the old one is covered.
const NO_MOUNT: &str = "mount --bind /dev/null /proc/uptime";
/// With more than this, bubblewrap would need no user namespace.
const UNPRIVILEGED: &str = "setpriv --bounding-set=-all,+setfcap";

struct Machine {
    project: Project,
    home: Project,
    restriction: &'static str,
}

impl Machine {
    async fn new(project: Project, restriction: &'static str) -> Option<Self> {
        let machine = Self { project, home: Project::empty(), restriction };
        let version = machine.run("state", &["--version"]).await;
        if version.code != Some(0) {
            skip(&format!("the test cannot make a user namespace: {}", version.stderr));
            return None;
        }
        Some(machine)
    }

    /// A relative `state` is in the home folder, which is not the workspace.
    async fn run(&self, state: &str, arguments: &[&str]) -> Finished {
        let mut unshare = self.project.program("unshare");
        unshare.args([
            "--map-root-user",
            "--mount",
            "sh",
            "-ec",
            &format!("{}; exec {UNPRIVILEGED} \"$@\"", self.restriction),
        ]);
        unshare.args(["sh", env!("CARGO_BIN_EXE_broodline"), "--state"]).arg(self.home.path(state));
        Running::from(unshare.args(arguments).env("HOME", self.home.path(""))).finish().await
    }
}

#[tokio::test]
async fn auto_falls_back_on_landlock_which_keeps_the_state_out_of_reach() {
    let server = shell().await;
    for (restriction, cause) in
        [(NO_UNSHARE, "could not make a user namespace"), (NO_MOUNT, "could not mount /proc")]
    {
        let Some(project) = on("landlock", &server, "").await else { return };
        project.write("broodline.toml", project.read("broodline.toml").replace("landlock", "auto"));
        let _ = std::fs::remove_dir_all(project.path(".broodline"));
        let Some(machine) = Machine::new(project, restriction).await else { return };
        assert_contains(machine.run("state", &["doctor"]).await.stdout, &[cause, "sandbox landlock"]);
        let state = machine.home.path("state").display().to_string();
        let command =
            format!("cat {state}/store.db || echo > {state}/forged || rm {state}/store.db || echo kept");
        let run = machine.run("state", &["run", &command]).await;
        assert!(run.succeeded().ends_with("kept"), "{run:?}");
    }
}

#[tokio::test]
async fn a_command_needs_approval_while_something_cannot_be_hidden_from_it() {
    let server = shell().await;
    let Some(_) = on("landlock", &server, "").await else { return };
    let Some(machine) = Machine::new(Project::new(&server, ""), NO_UNSHARE).await else { return };
    let project = &machine.project;
    let inside = project.path("kept").display().to_string();
    machine
        .run(&inside, &["run", "touch ran"])
        .await
        .failed(130, &["cannot hide", "kept/store.db", "touch ran"]);
    std::fs::remove_dir_all(&inside).unwrap();

    project.write(".env", "TOKEN=hunter2");
    assert_contains(machine.run("state", &["doctor"]).await.stdout, &[".env, so commands need approval"]);
    let run = machine.run("state", &["run", "--session", "first", "touch ran"]).await;
    run.failed(130, &["cannot hide", ".env"]);
    assert!(!project.path("ran").exists());
    machine.run("state", &["approve", "first"]).await.succeeded();
    machine.run("state", &["resume"]).await.succeeded();
    assert!(project.path("ran").exists());

    project.write("broodline.toml", project.read("broodline.toml") + "[sandbox]\nread = [\".env\"]");
    assert_eq!(machine.run("state", &["run", "cat .env"]).await.succeeded(), "TOKEN=hunter2");
}
