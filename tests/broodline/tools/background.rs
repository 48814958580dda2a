//! Commands in the background.

use broodline::tools::Workspace;
use serde_json::json;

use crate::support::assert_contains;
use crate::support::caller::Caller;
use crate::support::lifeline::{Lifeline, STUBBORN};
use crate::support::project::Project;

pub(super) fn id_in(report: &str) -> String {
    report.rsplit_once("sessionId ").unwrap().1.trim_end_matches(".]").into()
}

async fn start(caller: &mut Caller, command: &str) -> String {
    id_in(&caller.call("exec", json!({"command": command, "background": true})).await.unwrap())
}

#[tokio::test]
async fn poll_gives_what_is_new_and_log_any_lines_within_bounds() {
    let project = Project::empty();
    let mut caller = Caller::in_workspace(&Workspace::new(project.path(""))).await;
    let id = start(&mut caller, "cat; seq 300000; exit 4").await;
    let mut process = async |mut arguments: serde_json::Value| {
        arguments["sessionId"] = json!(id);
        caller.call("process", arguments).await
    };
    process(json!({"action": "write", "eof": true})).await.unwrap();
    let report = process(json!({"action": "poll", "timeout": 100_000})).await.unwrap();
    assert!(report.len() < 51_000 && report.ends_with("300000\n[Failed with exit status: 4.]"), "{report}");
    assert_contains(report, &["bytes left out"]);
    assert_eq!(process(json!({"action": "poll"})).await.unwrap(), "[Failed with exit status: 4.]");
    assert_eq!(
        process(json!({"action": "log", "offset": 299_000, "limit": 2})).await.unwrap(),
        "299001\n299002\n[2 of 300000 lines, from offset 299000.]"
    );
    process(json!({"action": "write", "data": "late"})).await.unwrap_err();
    process(json!({"action": "remove"})).await.unwrap();
    assert_contains(process(json!({"action": "poll"})).await.unwrap_err(), &["None has that sessionId"]);
}

#[tokio::test]
async fn a_quick_command_with_yield_ms_gives_its_result_and_a_slow_one_goes_on() {
    let project = Project::empty();
    let mut caller = Caller::in_workspace(&Workspace::new(project.path(""))).await;
    assert_eq!(
        caller.call("exec", json!({"command": "echo quick", "yieldMs": 100_000, "pty": true})).await.unwrap(),
        "quick\n"
    );
    let id = id_in(&caller.call("exec", json!({"command": "cat", "yieldMs": 1})).await.unwrap());
    caller.descend().await;
    assert_contains(
        caller.call("process", json!({"action": "kill", "sessionId": id})).await.unwrap_err(),
        &["You have no commands"],
    );
}

#[tokio::test]
async fn a_background_command_dies_on_request_at_the_end_of_the_task_on_a_kill_and_on_a_shutdown() {
    for ending in ["request", "answer", "kill", "shutdown"] {
        let project = Project::empty();
        let (mut caller, mut lifeline) =
            (Caller::in_workspace(&Workspace::new(project.path(""))).await, Lifeline::new(&project.path("")));
        let id = start(&mut caller, &format!("echo $$ > pid; {STUBBORN}")).await;
        lifeline.started().await;
        match ending {
            "request" => {
                drop(caller.call("process", json!({"action": "kill", "sessionId": id})).await.unwrap())
            }
            "answer" => drop(caller.finish().await),
            "kill" => drop((caller.root.kill().await.unwrap(), caller.root.wait().await.unwrap())),
            _ => caller.supervisor.shutdown().await.unwrap(),
        }
        let shell = rustix::process::Pid::from_raw(project.read("pid").trim().parse().unwrap()).unwrap();
        assert!(rustix::process::test_kill_process(shell).is_err(), "it outlived the {ending}");
        lifeline.all_gone().await;
    }
}
