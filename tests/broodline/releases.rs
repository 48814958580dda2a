//! What a release stored or documented must keep working.
//!
//! Each file in `tests/stores/library/` was written by a release, with an unfinished tree that every later version must finish.

use std::fs;
use std::path::Path;
use std::time::Duration;

use broodline::config::{Config, Source};
use broodline::schedule::{Job, Schedule, When};
use broodline::store::{Sqlite, Store};
use broodline::testing::{ScriptedModel, Turn};
use broodline::{Agent, BoxError, Budget, Context, FnTool, ModelError, Reply, Status, Supervisor};
use serde_json::{Value, json};

use crate::support::postgres::Schema;
use crate::support::rig::{Orchestrating, name, spawn};
use crate::support::{eventually, until};

const STORES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stores/library");
const MANUALS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released");
const LONG_CHAT: usize = 80;

/// The process that writes the store gets no further than this.
async fn hold(is_writer: bool) {
    if is_writer {
        std::future::pending::<()>().await;
    }
}

async fn script(turn: Turn, is_writer: bool) -> Result<Reply, ModelError> {
    Ok(match (name(&turn), turn.replies()) {
        ("root", 0) => spawn(["finished", "thinking", "deploying"])
            .and_spawn("2", json!({"agentId": "count"}))
            .and_join(),
        ("thinking", _) => {
            hold(is_writer).await;
            Reply::text(format!("RESULT[heard {} message]", turn.heard("a message in the inbox")))
        }
        ("deploying", 0) => Reply::call("deploy", "{}"),
        ("deploying", _) => Reply::text(format!("RESULT[told: {}]", turn.last().contains("unknown"))),
        ("asking", 0) => Reply::call("ask", json!({"question": "Which city?"})),
        ("asking", _) => Reply::text(turn.last()),
        ("chat", replies) => Reply::text(format!("reply {replies}")),
        (name, _) => Reply::text(format!("RESULT[{name}]")),
    })
}

async fn start(store: impl Store, is_writer: bool) -> (Supervisor, ScriptedModel) {
    let model = ScriptedModel::new(move |turn| script(turn, is_writer));
    let deploy = FnTool::new("deploy", "", move |_, _: Value| async move {
        hold(is_writer).await;
        Ok("it ran again")
    });
    let count = move |cx: Context, _: u32| async move {
        let found: Option<u32> = cx.last_checkpoint()?;
        cx.checkpoint(&41).await?;
        hold(is_writer).await;
        Ok::<_, BoxError>(format!("RESULT[checkpoint {found:?}]"))
    };
    let agent = Agent::new(model.clone()).tool(deploy).spawns(["main", "count"]);
    let builder = Supervisor::builder(store).agent("main", agent).worker("count", count);
    (builder.start().await.unwrap(), model)
}

#[tokio::test]
#[ignore = "run once for each new format, just before its release"]
async fn write_the_store_of_this_format() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("store.db");
    let (supervisor, _) = start(Sqlite::open(&file).unwrap(), true).await;
    for _ in 0..LONG_CHAT {
        supervisor.spawn("main", "chat").session("chat").await.unwrap().wait().await.unwrap();
    }
    for task in ["early", "first", "second", "third", "fourth", "fifth"] {
        supervisor.spawn("main", task).session("compacted").await.unwrap().wait().await.unwrap();
    }
    let compacted = supervisor.find("compacted").await.unwrap();
    compacted.compact().await.unwrap();
    compacted.wait().await.unwrap();
    let asking = supervisor.spawn("main", "asking").label("asking").attended().await.unwrap();
    asking.next_question().await.unwrap();
    let mut job = Job::new("main", "tidy up", When::every(Duration::from_secs(86_400)).unwrap());
    job.is_enabled = false;
    Schedule::new(&supervisor).add(job).await.unwrap();
    supervisor.set_shared_budget("all", Budget::default().max_tokens(1_000_000)).await.unwrap();
    let root = supervisor.spawn("main", "root").key("job").shared_budget("all").await.unwrap();
    until("the tree to be in mid-flight", async || {
        let mut log = String::new();
        for child in root.children().await.unwrap() {
            log += &json!(supervisor.handle(child).log().await.unwrap()).to_string();
        }
        ["ended", "tool_start", "checkpointed"].iter().all(|event| log.contains(event)).then_some(())
    })
    .await;
    supervisor.find("thinking").await.unwrap().send("a message in the inbox").await.unwrap();

    let live = rusqlite::Connection::open(file).unwrap();
    let format: u32 = live.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap();
    live.execute("VACUUM INTO ?1", [format!("{STORES}/format_{format}.db")]).unwrap();
}

async fn finish(store: impl Store) {
    let (supervisor, model) = start(store, false).await;
    let root = supervisor.spawn("main", "another task").key("job").await.unwrap();
    assert_eq!(eventually("the tree to end", root.text()).await.unwrap(), "RESULT[root]");
    let turns = model.turns();
    let results = ["[finished]", "[heard 1 message]", "[told: true]", "[checkpoint Some(41)]"];
    assert_eq!(results.map(|result| turns.last().unwrap().heard(result)), [1; 4]);
    assert!(turns.iter().all(|turn| name(turn) != "finished"));
    assert!(root.children().await.unwrap().iter().all(|child| child.status == Status::Ended));

    let asking = supervisor.find("asking").await.unwrap();
    assert_eq!(asking.question().await.unwrap().unwrap(), "Which city?");
    asking.answer("Oslo").await.unwrap();
    assert!(asking.text().await.unwrap().contains("Oslo"));
    let chat = supervisor.spawn("main", "more").session("chat").await.unwrap();
    assert_eq!(chat.text().await.unwrap(), format!("reply {LONG_CHAT}"));
    supervisor.spawn("main", "more").session("compacted").await.unwrap().wait().await.unwrap();
    let history = model.turns().pop().unwrap().messages;
    let history: Vec<_> = history.iter().map(|message| message.text().lines().next().unwrap()).collect();
    assert_eq!(
        history,
        [
            "[Runtime] Earlier turns have been replaced by this summary:",
            "RESULT[early]",
            "fifth",
            "RESULT[early]",
            "more"
        ]
    );
    assert_eq!(Schedule::new(&supervisor).list().await.unwrap()[0].job.message, "tidy up");
    supervisor.shutdown().await.unwrap();
}

fn copies_in(folder: &Path) -> Vec<Sqlite> {
    let open = |kept: fs::DirEntry| {
        let copy = folder.join(kept.file_name());
        fs::copy(kept.path(), &copy).unwrap();
        Sqlite::open(copy).unwrap()
    };
    let stores: Vec<_> = fs::read_dir(STORES).unwrap().map(Result::unwrap).map(open).collect();
    assert!(!stores.is_empty());
    stores
}

#[tokio::test]
async fn the_store_of_each_release_opens_whole_and_its_tree_finishes() {
    let folder = tempfile::tempdir().unwrap();
    for store in copies_in(folder.path()) {
        finish(store).await;
    }
}

#[tokio::test]
async fn the_store_of_each_release_moves_to_postgres_and_finishes_there() {
    let folder = tempfile::tempdir().unwrap();
    for store in copies_in(folder.path()) {
        let Some(schema) = Schema::new() else { return };
        let database = broodline::store::Postgres::connect(&schema.url()).await.unwrap();
        database.copy_from(&store).await.unwrap();
        finish(database).await;
    }
}

#[test]
fn each_config_of_a_released_manual_still_loads() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("broodline.toml");
    for manual in fs::read_dir(MANUALS).unwrap() {
        let manual = fs::read_to_string(manual.unwrap().path()).unwrap();
        let configs: Vec<_> = manual.split("```").filter_map(|block| block.strip_prefix("toml")).collect();
        assert!(!configs.is_empty());
        for config in configs {
            fs::write(&file, config).unwrap();
            if let Err(error) = Config::load(&Source::File(file.clone())) {
                panic!("{error}\n{config}");
            }
        }
    }
}
