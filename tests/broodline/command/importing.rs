//! `broodline import openclaw`.

mod damage;
mod policy;
mod reach;
mod state;
mod transcripts;

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use broodline::import::ImportedSession;
use broodline::store::Sqlite;
use broodline::{Agent, Supervisor, Timestamp};
use serde_json::{Value, json};

use self::state::{
    BOT_TOKEN, DONE, KEY, NOWHERE, SPARE_KEY, UNFINISHED, config, files, import, in_databases, in_files,
};
use super::column;
use crate::support::assert_contains;
use crate::support::model_server::{Answer, ModelServer};
use crate::support::project::Project;

const CONFIG: &str = r#"# Written by `broodline import openclaw`. It is yours to change.

currency = "USD"
model = "home/big"
fallbacks = ["home/small"]
workspace = "from-openclaw/workspace"

[providers.home]
api = "openai-chat"
base_url = "http://127.0.0.1:9/v1"
keys = [
    { file = ".broodline/keys/home-work", name = "home:work" },
    { file = ".broodline/keys/home-spare", name = "home:spare" },
]

[models."home/big"]
context_window = 100000
max_output_tokens = 2000
price = { input = 1.0, output = 2.5 }

[aliases]
quick = "home/small"

[limits]
max_spawn_depth = 2
run_timeout = 600

[lanes]
main = 2

[tools]
deny = ["group:web"]

[agents.main]
spawns = ["main", "scout"]

[agents.scout]
description = "Looks around"
model = "home/small"
spawns = ["scout"]
workspace = "from-openclaw/workspace-scout"
folder = "from-openclaw/workspace-scout"

[agents.scout.tools]
deny = ["exec"]

[skills]
extra_folders = ["from-openclaw/skills"]
disable = ["noisy"]
"#;

async fn jobs(project: &Project) -> Vec<Value> {
    serde_json::from_str(project.run(&["cron", "list", "--json"]).await.succeeded()).unwrap()
}

/// Checks the result that both of OpenClaw's layouts must give.
async fn assert_imported(project: &Project, server: &ModelServer) {
    let source = files(&project.path("claw"));
    let done = import(project).await;
    assert_contains(
        done.succeeded(),
        &[
            "1 session(s), with 2 subagent(s)",
            &format!("{UNFINISHED} had not finished"),
            "the auth profile home:login: a login belongs to OpenClaw",
            "the job `Careful`: it has fewer tools than its agent",
            "channels: Broodline's channels are webhooks",
            "messages: settings that have no counterpart here",
            "To go on: broodline run --session main MESSAGE",
        ],
    );
    let rows = project.rows().await;
    assert_eq!(column(&rows, "key"), json!(["agent:main:main", DONE, UNFINISHED]));
    assert_eq!(column(&rows, "parent"), json!([null, rows[0]["id"], rows[0]["id"]]));
    assert_eq!(column(&rows, "status"), json!(["idle", "ended", "ended"]));
    assert_eq!(column(&rows[1..], "end_reason"), json!(["complete", "killed"]));
    assert_eq!(column(&rows, "result"), json!(["We sail on Friday.", "The Heron.", null]));
    assert_eq!(column(&rows, "label"), json!([null, "boat", "crew"]));
    let mut jobs = jobs(project).await;
    jobs.sort_by_key(|job| job["name"].to_string());
    assert_eq!(column(&jobs, "name"), json!(["Tides", "Water"]));
    assert_eq!(column(&jobs, "agent"), json!(["scout", "main"]));
    assert_eq!(column(&jobs, "enabled"), json!([false, false]));

    assert_eq!(project.run(&["run", "--session", "main", "When?"]).await.succeeded(), "Aye.");
    let [asked] = &server.requests()[..] else { panic!("{:?}", server.requests()) };
    assert_eq!((asked.key.as_str(), asked.task(), asked.replies()), (KEY, "Plan the trip.", 2));
    assert_contains(&asked.messages()[0], &["Speak like a sailor.", "Ties knots"]);
    assert_eq!(project.run(&["retry", "crew", "Try the inn."]).await.succeeded(), "Aye.");
    assert_eq!(server.requests_of("Find a crew.")[0].heard("Outcome unknown"), 1);

    let mut written = files(&project.path(""));
    written.retain(|path, _| !path.starts_with(project.path("claw")));
    written.extend(files(&project.state("")));
    for (name, key) in [("home-work", KEY), ("home-spare", SPARE_KEY)] {
        let path = project.state("keys").join(name);
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(written.remove(&path).unwrap(), format!("{key}\n").as_bytes());
    }
    written.insert("the output".into(), format!("{done:?}").into());
    for (path, text) in written.iter().map(|(path, bytes)| (path, String::from_utf8_lossy(bytes))) {
        let secrets = [KEY, SPARE_KEY, BOT_TOKEN, "refresh-0123456789"];
        assert_eq!(secrets.iter().find(|secret| text.contains(**secret)), None, "in {path:?}");
    }
    assert!(files(&project.path("claw")) == source, "the source has changed");
}

#[tokio::test]
async fn the_layout_of_files_comes_over_and_goes_on() {
    let server = ModelServer::start(|_| Answer::text("Aye.")).await;
    let project = in_files(&config(&server.url));
    assert_imported(&project, &server).await;
    assert_eq!(project.read("broodline.toml"), CONFIG.replace(NOWHERE, &server.url));
}

#[tokio::test]
async fn the_layout_of_databases_comes_over_with_the_rows_still_in_its_wal() {
    let server = ModelServer::start(|_| Answer::text("Aye.")).await;
    let (project, _open) = in_databases(&config(&server.url));
    assert!(fs::metadata(project.path("claw/state/openclaw.sqlite-wal")).unwrap().len() > 0);
    assert_imported(&project, &server).await;
}

#[tokio::test]
async fn a_dry_run_writes_nothing_not_even_beside_a_database_that_is_closed() {
    let (project, _) = in_databases(&config(NOWHERE));
    let before = files(&project.path(""));
    let done = project.run(&["import", "openclaw", "claw", "--dry-run"]).await;
    let parts =
        ["Would import", "the config broodline.toml", "the job `Tides`", "1 session(s), with 2 subagent(s)"];
    assert_contains(done.succeeded(), &parts);
    assert!(files(&project.path("")) == before);
    assert_eq!(fs::read_dir(project.path("")).unwrap().count(), 1);
}

#[tokio::test]
async fn a_second_import_changes_nothing_whatever_has_become_of_the_first() {
    let project = in_files(&config(NOWHERE));
    import(&project).await.succeeded();
    project.write("from-openclaw/workspace/SOUL.md", "Speak plainly.");
    project.run(&["cron", "remove", "Water"]).await.succeeded();
    project.run(&["cron", "enable", "Tides"]).await.succeeded();
    let everything = async || {
        let mut files = files(&project.path(""));
        files.retain(|path, _| !path.to_string_lossy().contains("store.db"));
        let log = project.run(&["export", "main"]).await.stdout;
        (files, project.rows().await, jobs(&project).await, log)
    };
    let before = everything().await;
    assert_contains(import(&project).await.succeeded(), &["There was nothing new to import"]);
    assert!(everything().await == before);
}

#[tokio::test]
async fn a_config_or_a_key_that_differs_stays_and_the_rest_comes_over() {
    let project = in_files(&config(NOWHERE));
    project.write("broodline.toml", "model = \"ollama/mine\"\n");
    project.write(".broodline/keys/home-work", "mine");
    let done = import(&project).await;
    assert_contains(done.succeeded(), &["the key home-work: its file here holds another"]);
    assert_contains(done.stderr, &["broodline.toml differs, and stays as it is", "broodline.openclaw.toml"]);
    let kept = [
        project.path("broodline.toml"),
        project.state("keys/home-work"),
        project.path("broodline.openclaw.toml"),
    ]
    .map(|file| std::fs::read_to_string(file).unwrap());
    assert_eq!(kept, ["model = \"ollama/mine\"\n", "mine", CONFIG]);
    assert_eq!(project.rows().await.len(), 3);
}

#[tokio::test]
async fn the_flags_say_where_it_all_goes_but_never_into_the_source() {
    let project = in_files(&config(NOWHERE));
    let inside = project.run(&["--state", "claw/ours", "import", "openclaw", "claw"]).await;
    inside.failed(2, &["claw/ours: this is in the directory to import", "Nothing was imported"]);
    project.run(&["import", "openclaw"]).await.failed(2, &[".openclaw: No such file"]);

    symlink("claw", project.path(".openclaw")).unwrap();
    let done = project.run(&["import", "openclaw", "--config", "etc/b.toml", "--state", "var"]).await;
    assert_contains(done.succeeded(), &["broodline --state var --config etc/b.toml run --session main"]);
    assert_contains(project.read("etc/b.toml"), &["/var/keys/home-work"]);
    assert_contains(project.run(&["--state", "var", "log", "boat"]).await.succeeded(), &["The Heron."]);
    assert_eq!(project.read("etc/from-openclaw/workspace/SOUL.md"), "Speak like a sailor.");
    assert!(!project.has_state() && !project.path("broodline.toml").exists());
}

#[tokio::test]
async fn keys_come_from_wherever_openclaw_had_them_and_go_to_no_other_address() {
    let project = Project::empty();
    let providers = json!({
        "a": {"baseUrl": NOWHERE, "apiKey": "${A_KEY}", "headers": {"X-Auth-Token": "header-0123456789", "X-Team": "x"}},
        "b": {"baseUrl": NOWHERE, "apiKey": {"source": "env", "id": "B_KEY"}},
        "lmstudio": {"baseUrl": NOWHERE, "apiKey": "lmstudio"},
        "openai": {"baseUrl": NOWHERE, "api": "azure-openai-responses", "apiKey": "azure-0123456789"},
    });
    let model = json!({"primary": "openai/gpt-5", "fallbacks": ["lmstudio/m"]});
    let config = json!({"models": {"providers": providers}, "agents": {"defaults": {"model": model}}});
    project.write("claw/openclaw.json", config.to_string());
    project.write(
        "claw/.env",
        "# Mine\r\nexport A_KEY=\"dotenv-0123456789\"\r\nOPENAI_API_KEY=azure-0123456789\r\n",
    );
    let parts = ["does not speak the API `azure-openai-responses`", "needs the variable A_X_AUTH_TOKEN"];
    assert_contains(import(&project).await.succeeded(), &parts);

    let written = project.read("broodline.toml");
    let headers = r#"headers = { X-Auth-Token = "${A_X_AUTH_TOKEN}", X-Team = "x" }"#;
    assert_contains(&written, &["model = \"lmstudio/m\"", "key = \"${B_KEY}\"", headers]);
    assert!(!written.contains("0123456789") && !written.contains("openai"), "{written}");
    let keys = ["a", "a-x-auth-token"]
        .map(|name| std::fs::read_to_string(project.state("keys").join(name)).unwrap());
    assert_eq!(keys, ["dotenv-0123456789\n", "header-0123456789\n"]);
}

#[tokio::test]
async fn a_workspace_is_copied_with_its_links_unless_it_lies_outside() {
    let mut config = config(NOWHERE);
    config["agents"]["list"][1]["workspace"] = json!("~/notes");
    let project = in_files(&config);
    project.write("notes/a.md", "Outside.");
    symlink("../../notes/a.md", project.path("claw/workspace/out.md")).unwrap();
    symlink(project.path("claw/workspace/SOUL.md"), project.path("claw/workspace/in.md")).unwrap();
    import(&project).await.succeeded();
    fs::remove_dir_all(project.path("claw")).unwrap();
    let linked = ["out.md", "in.md"].map(|name| project.read(&format!("from-openclaw/workspace/{name}")));
    assert_eq!(linked, ["Outside.", "Speak like a sailor."]);
    assert_contains(project.read("broodline.toml"), &["folder = \"notes\""]);
}

#[tokio::test]
async fn an_import_that_was_cut_short_runs_nothing_and_the_next_replaces_it() {
    for is_resumed in [false, true] {
        let server = ModelServer::start(|_| Answer::text("Aye.")).await;
        let project = in_files(&config(&server.url));
        project.write("broodline.toml", format!("[providers.home]\nbase_url = \"{}\"\n", server.url));
        project.write(".broodline/.gitignore", "*");
        let builder = Supervisor::builder(Sqlite::open(project.path(".broodline/store.db")).unwrap());
        let supervisor = builder.agent("main", Agent::default()).start().await.unwrap();
        let mut past = ImportedSession::new("agent:main:main", Timestamp::now());
        past.model = Some("home/big".into());
        past.told(past.started_at, "Half of it.", Vec::new());
        supervisor.import(&past.key).await.unwrap().unwrap().add(past).await.unwrap();
        supervisor.shutdown().await.unwrap();
        drop(supervisor);

        if is_resumed {
            project.run(&["resume"]).await;
            assert_eq!(column(&project.rows().await, "status"), json!(["idle"]));
        }
        import(&project).await.succeeded();
        assert_eq!(
            column(&project.rows().await, "task"),
            json!(["Plan the trip.", "Find a boat.", "Find a crew."])
        );
        assert_eq!(server.requests().len(), 0);
    }
}
