//! Running a batch through the library, with no command line.

use broodline::app::batch::{Batch, Error, Event, ListOptions, Progress, RowError, Source, Warning};
use broodline::app::{App, Options};
use serde_json::{Value, json};

use crate::support::model_server::{Answer, ModelServer};
use crate::support::project::{Project, UNATTENDED};

async fn open(server: &ModelServer) -> (Project, App) {
    let project = Project::empty();
    let provider = format!("[providers.local]\nbase_url = \"{}\"\n", server.url);
    let key = format!("keys = [\"{}\"]\n", crate::support::project::KEY);
    project.write(
        "broodline.toml",
        format!("model = \"local/big\"\nworkspace = \".\"\n{provider}{key}{UNATTENDED}"),
    );
    let options = Options::default().config(project.path("broodline.toml")).state(project.path("state"));
    (project, options.open().await.unwrap())
}

async fn run(app: &App, batch: Batch) -> (Vec<Event>, Progress) {
    let mut run = batch.start(app).await.unwrap();
    let mut events = Vec::new();
    while let Some(event) = run.next().await.unwrap() {
        events.push(event);
    }
    let progress = run.monitor().progress().await;
    run.supervisor().shutdown().await.unwrap();
    (events, progress)
}

#[tokio::test]
async fn a_batch_yields_its_results_in_order_and_a_second_run_reuses_them() {
    let server = ModelServer::start(|seen| Answer::text(seen.task().lines().next().unwrap())).await;
    let (_project, app) = open(&server).await;
    let items = vec![json!({"name": "Ada"}), json!({"id": 2}), json!({"name": "Bo"})];
    let mut batch = Batch::new("Greet {name}", Source::Items(items));
    batch.reduce = Some("Sum up".into());

    for is_reused in [false, true] {
        let (events, progress) = run(&app, batch.clone()).await;
        let results: Vec<Result<(Value, bool), RowError>> = events
            .into_iter()
            .map(|event| match event {
                Event::Item(item) => item.result.map_err(|bad_row| bad_row.cause),
                Event::Reduced(result) => Ok(result),
                other => panic!("{other:?}"),
            })
            .map(|result| result.map(|tree| (tree.value, tree.is_reused)))
            .collect();
        let answer = |text: &str| Ok((json!(text), is_reused));
        let missing = RowError::MissingField { name: "name".into(), fields: Some(vec!["id".into()]) };
        assert_eq!(results, [answer("Greet Ada"), Err(missing), answer("Greet Bo"), answer("Sum up")]);
        assert_eq!((progress.total, progress.done, progress.failed, progress.bad_rows), (Some(3), 3, 1, 1));
        assert_eq!(server.requests().len(), 3);
    }
}

#[tokio::test]
async fn what_is_doubtful_or_wrong_in_a_list_is_a_typed_value() {
    let server = ModelServer::start(|_| Answer::text("ok")).await;
    let (project, app) = open(&server).await;
    project.write("list.csv", "name,cost\nAda,1\nTotal,1\n");
    let source = Source::List(ListOptions::file(project.path("list.csv")));

    let refused = Batch::new("{nmae}", source.clone()).start(&app).await;
    assert!(matches!(refused, Err(Error::UnknownField { name, .. }) if name == "nmae"));

    let (events, _) = run(&app, Batch::new("{name}", source)).await;
    assert!(events.iter().any(|event| matches!(event, Event::Warning(Warning::Totals { line: 3 }))));
}
