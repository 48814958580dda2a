//! `compact TARGET`.

use serde_json::json;

use super::model_config::{KEYED, project};
use crate::support::model_server::strict::{Mock, MockReply, MockRequest, Wire};
use crate::support::model_server::{Answer, ModelServer};
use crate::support::project::Project;
use crate::support::{Gate, assert_contains};

const TURNS: usize = 6;

fn write_pages(project: &Project) {
    (0..=TURNS).for_each(|page| project.write(&format!("{page}.txt"), format!("page {page}\n").repeat(100)));
}

fn read_pages(asked: &MockRequest) -> MockReply {
    match asked.number {
        _ if asked.tools.is_empty() => MockReply::text("THE GIST"),
        page @ ..TURNS => MockReply::call("read", json!({"path": format!("{page}.txt")})).thinking("Hm."),
        _ => MockReply::text("done"),
    }
}

#[tokio::test]
async fn an_idle_session_is_compacted_at_once_and_every_api_accepts_what_is_left() {
    for wire in Wire::ALL {
        let mock = Mock::start(wire, read_pages).await;
        let top = format!(
            "model = \"p/{}\"\nthinking = \"low\"\n[compaction]\nmodel = \"p/small\"\n",
            wire.model()
        );
        let project = project(&[&top, &mock.table("p"), KEYED]);
        write_pages(&project);
        project.run(&["run", "--session", "job", "task"]).await.succeeded();
        assert_contains(
            project.run(&["compact", "job"]).await.succeeded(),
            &["compacted from", "(summarised)"],
        );
        assert_eq!((mock.last().model.as_str(), mock.requests().len()), ("small", TURNS + 2));
        assert_eq!(project.rows().await[0]["status"], "idle");

        project.run(&["run", "--session", "job", "more"]).await.succeeded();
        assert_contains(mock.last().told.join("\n"), &["task", "THE GIST", "more"]);
        assert_eq!((mock.last().results.len(), mock.last().signatures), (2, 0), "{wire:?}");
        assert_contains(project.run(&["log", "--json", "job"]).await.succeeded(), &["page 0"]);
    }
}

#[tokio::test]
async fn a_running_session_is_compacted_before_its_next_request() {
    let gate = Gate::default();
    let held = gate.clone();
    let server = ModelServer::start_async(move |seen| {
        let held = held.clone();
        Box::pin(async move {
            if seen.replies() == TURNS {
                held.opened().await;
            }
            match seen.replies() {
                _ if seen.tools().is_empty() => Answer::text("THE GIST"),
                replies if seen.heard("THE GIST") == 1 => Answer::text(&format!("{replies} turns kept")),
                page => Answer::calls(&[("read", json!({"path": format!("{page}.txt")}))]),
            }
        })
    })
    .await;
    let project = Project::new(&server, "");
    write_pages(&project);
    let run = project.start(&["run", "--session", "job", "task"]);
    server.asked("task", TURNS + 1).await;
    let compact = project.run(&["compact", "job"]).await;
    assert_eq!(compact.succeeded(), "");
    assert_contains(compact.stderr, &["before its next request"]);
    gate.open();
    assert_eq!(run.finish().await.succeeded(), "3 turns kept");
}

#[tokio::test]
async fn compact_says_so_where_there_is_nothing_to_do() {
    let server = ModelServer::start(|_| Answer::text("done")).await;
    let project = Project::new(&server, "");
    project.run(&["run", "--session", "job", "task"]).await.succeeded();
    assert_contains(project.run(&["compact", "job"]).await.succeeded(), &["nothing to compact"]);
    project.run(&["compact", "nobody"]).await.failed(1, &["`nobody`"]);
    project.run(&["kill", "job"]).await.succeeded();
    project.run(&["compact", "job"]).await.failed(1, &["too late"]);
    assert_eq!(server.requests().len(), 1);
}
