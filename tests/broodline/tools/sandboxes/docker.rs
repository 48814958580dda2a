//! What only containers need, and what the backend asks of engines that a stand-in for the client describes.

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use broodline::sandbox::{Docker, DockerScope, Sandbox};
use broodline::tools::Workspace;
use serde_json::{Value, json};

use super::Fixture;
use crate::support::assert_contains;
use crate::support::caller::Caller;
use crate::support::project::Project;

pub(super) async fn a_container_writes_as_the_user_who_has_a_name_there(fixture: Fixture) {
    let mut caller = fixture.caller().await;
    caller.exec("whoami > name && git init -q && git add . && git commit -qm first").await.unwrap();
    let owner = |name| fixture.project.path(name).metadata().unwrap().uid();
    assert_eq!(owner("work/name"), owner("work/ledger"));
}

pub(super) async fn a_containers_temporary_files_take_no_memory_and_outlast_it(mut fixture: Fixture) {
    let mut quota = broodline::sandbox::Quota::CHECK;
    quota.memory = 64 << 20;
    fixture.sandbox = fixture.sandbox.quota(quota);
    let mut caller = fixture.caller().await;
    caller.exec("dd if=/dev/zero of=$HOME/large bs=1M count=100 oflag=dsync").await.unwrap();
    // A new secret needs a new mount, and so a new container.
    fixture.project.write("work/.env", "TOKEN=hunter2");
    assert_eq!(caller.exec("grep hunter2 .env; wc -c < $HOME/large").await.unwrap(), "104857600\n");
}

/// It lists a container of a dead process and one of a live, and runs a container's shell on this machine.
const CLIENT: &str = r#"#!/bin/sh
echo "$*" >> "${0%/*}/calls"
case $* in
    info*) cat "${0%/*}/info" ;;
    ps*) sh -c 'echo broodline-$$-orphan'; echo "broodline-$PPID-ours" ;;
    *broodline-ready*) shift $(($# - 2)); exec /bin/sh "$@" ;;
esac
"#;

fn usual_engine() -> Value {
    json!({"SecurityOptions": null, "MemoryLimit": true, "CpuCfsQuota": true, "PidsLimit": true})
}

fn sandbox(project: &Project, scope: DockerScope, info: &Value) -> Sandbox {
    project.write("a,b/secret", "");
    project.write("info", info.to_string());
    project.write("script", CLIENT);
    // A file that this process had open for writing may be busy.
    let copied =
        std::process::Command::new("cp").args(["script", "docker"]).current_dir(project.path("")).status();
    assert!(copied.unwrap().success());
    std::fs::set_permissions(project.path("docker"), PermissionsExt::from_mode(0o755)).unwrap();
    Sandbox::docker(Docker::new("image:1").scope(scope).program(project.path("docker")))
}

fn workspace(project: &Project, scope: DockerScope, info: &Value) -> Workspace {
    let sandbox = sandbox(project, scope, info);
    Workspace::new(project.path("a,b")).hide(project.path("a,b/secret")).sandbox(sandbox)
}

fn calls(project: &Project, verb: &str) -> Vec<String> {
    project.read("calls").lines().filter(|call| call.starts_with(verb)).map(Into::into).collect()
}

#[tokio::test]
async fn a_session_has_one_locked_down_container_and_orphans_are_removed_first() {
    let project = Project::empty();
    let mut caller = Caller::in_workspace(&workspace(&project, DockerScope::Session, &usual_engine())).await;
    assert_eq!(caller.exec("echo one").await.unwrap(), "one\n");
    caller.exec("true").await.unwrap();
    caller.descend().await;
    caller.exec("true").await.unwrap();

    let [removal] = calls(&project, "rm").try_into().unwrap();
    assert!(removal.ends_with("-orphan"), "{removal}");
    let [root, child] = calls(&project, "run").try_into().unwrap();
    let folder = project.path("a,b").canonicalize().unwrap().display().to_string();
    let mounts = [
        format!(r#"--mount=type=bind,"source={folder}","target={folder}" "#),
        format!(r#"/locked-file","target={folder}/secret",readonly "#),
    ];
    for run in [&root, &child] {
        assert_contains(
            run,
            &[
                "--rm",
                "--read-only",
                "--cap-drop=ALL",
                "--memory=536870912",
                "--cpus=0.5",
                "-- image:1",
                &mounts[0],
                &mounts[1],
            ],
        );
    }
    assert_eq!([root, child].map(|run| run.contains("--network=none")), [false, true]);
}

#[tokio::test]
async fn the_sessions_of_an_agent_can_share_a_container() {
    let project = Project::empty();
    let workspace = workspace(&project, DockerScope::Agent, &usual_engine());
    for _ in 0..2 {
        let mut caller = Caller::in_workspace(&workspace).await;
        caller.exec("true").await.unwrap();
        caller.finish().await;
    }
    assert_eq!(calls(&project, "run").len(), 1);
}

#[tokio::test]
async fn a_rootless_engine_under_selinux_runs_as_its_root_and_without_cgroups_limits_each_process() {
    let docker = json!({"SecurityOptions": ["name=rootless", "name=selinux"], "MemoryLimit": false});
    let podman =
        json!({"host": {"cgroupControllers": [], "security": {"rootless": true, "selinuxEnabled": true}}});
    for info in [docker, podman] {
        let project = Project::empty();
        let mut caller = Caller::in_workspace(&workspace(&project, DockerScope::Session, &info)).await;
        assert_eq!(caller.exec("ulimit -d").await.unwrap(), "524288\n");
        let [run] = calls(&project, "run").try_into().unwrap();
        assert_contains(&run, &["--user=0:0", "--security-opt=label=disable"]);
        assert!(!run.contains("--memory") && !run.contains("--cpus"), "{run}");
    }
}

#[tokio::test]
async fn the_probe_fails_if_a_containers_file_does_not_arrive_and_leaves_nothing_behind() {
    let project = Project::empty();
    let sandbox = sandbox(&project, DockerScope::Session, &usual_engine());
    let error = sandbox.probe(&project.path("a,b")).await.unwrap_err();
    assert_contains(error, &["cannot write in", "a,b", "at the same path"]);
    assert_eq!(project.path("a,b").read_dir().unwrap().count(), 1);
}
