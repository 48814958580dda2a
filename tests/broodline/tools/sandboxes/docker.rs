//! What the Docker backend asks of its client, seen by a stand-in that needs no engine.

use std::os::unix::fs::PermissionsExt;

use broodline::sandbox::{Docker, DockerScope, Sandbox};
use broodline::tools::Workspace;

use crate::support::assert_contains;
use crate::support::caller::Caller;
use crate::support::project::Project;

/// It lists a container of a dead process and one of a live, and runs a container's shell on this machine.
const CLIENT: &str = r#"#!/bin/sh
echo "$*" >> "${0%/*}/calls"
case $1 in
    ps) sh -c 'echo orphan $$'; echo "ours $PPID" ;;
    run|exec) shift $(($# - 2)); exec /bin/sh "$@" ;;
esac
"#;

fn workspace(project: &Project, scope: DockerScope) -> Workspace {
    project.write("a,b/secret", "");
    project.write("script", CLIENT);
    // A file that this process had open for writing may be busy.
    assert!(
        std::process::Command::new("cp")
            .arg(project.path("script"))
            .arg(project.path("docker"))
            .status()
            .unwrap()
            .success()
    );
    std::fs::set_permissions(project.path("docker"), PermissionsExt::from_mode(0o755)).unwrap();
    let sandbox = Sandbox::docker(Docker::new("image:1").scope(scope).program(project.path("docker")));
    Workspace::new(project.path("a,b")).hide(project.path("a,b/secret")).sandbox(sandbox)
}

fn calls(project: &Project, verb: &str) -> Vec<String> {
    project.read("calls").lines().filter(|call| call.starts_with(verb)).map(Into::into).collect()
}

#[tokio::test]
async fn a_session_has_one_locked_down_container_and_orphans_are_removed_first() {
    let project = Project::empty();
    let mut caller = Caller::in_workspace(&workspace(&project, DockerScope::Session)).await;
    assert_eq!(caller.exec("echo one").await.unwrap(), "one\n");
    caller.exec("true").await.unwrap();
    caller.descend().await;
    caller.exec("true").await.unwrap();

    assert_eq!(calls(&project, "rm"), ["rm --force orphan"]);
    let [root, child] = calls(&project, "run").try_into().unwrap();
    let folder = project.path("a,b").canonicalize().unwrap().display().to_string();
    let mounts = [
        format!(r#"--mount=type=bind,"source={folder}","target={folder}" "#),
        format!(r#"--mount=type=bind,source=/dev/null,"target={folder}/secret",readonly "#),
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
    let workspace = workspace(&project, DockerScope::Agent);
    for _ in 0..2 {
        let mut caller = Caller::in_workspace(&workspace).await;
        caller.exec("true").await.unwrap();
        caller.finish().await;
    }
    assert_eq!(calls(&project, "run").len(), 1);
}
