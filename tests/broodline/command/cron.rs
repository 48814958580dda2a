//! `cron` and `serve`.

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader, Lines};

use super::{column, exec};
use crate::support::model_server::{Answer, ModelServer, Seen};
use crate::support::project::{KEY, Project, UNATTENDED};
use crate::support::{assert_contains, eventually};

async fn cron(project: &Project, arguments: &[&str]) -> String {
    project.run(&[&["cron"], arguments].concat()).await.succeeded().into()
}

async fn listed(project: &Project, arguments: &[&str]) -> Vec<Value> {
    serde_json::from_str(&cron(project, &[arguments, &["--json"]].concat()).await).unwrap()
}

fn lines<R: AsyncRead>(pipe: &mut Option<R>) -> Lines<BufReader<R>> {
    BufReader::new(pipe.take().unwrap()).lines()
}

async fn line_with(lines: &mut Lines<BufReader<impl AsyncRead + Unpin>>, part: &str) -> String {
    loop {
        let line = eventually(part, lines.next_line()).await.unwrap().expect("the output ended");
        if line.contains(part) {
            return line;
        }
    }
}

#[tokio::test]
async fn jobs_are_added_listed_and_changed_with_nothing_serving() {
    let server = ModelServer::start(|_| Answer::hang()).await;
    let project = Project::new(&server, UNATTENDED);
    assert_eq!(cron(&project, &["list", "--json"]).await, "[]");
    let task = format!("use {KEY}");
    let added = project
        .run(&["cron", "add", "--cron", "0 9 * * mon-fri", "--tz", "tokyo", "--name", "News", &task])
        .await;
    assert_contains(&added.stderr, &["T09:00:00+09:00", "`broodline serve`", "cannot tell"]);
    cron(&project, &["add", "--every", "2H", "--session", "main", "--disabled", "tidy up"]).await;
    cron(&project, &["disable", "news"]).await;
    cron(&project, &["enable", "tidy up"]).await;

    let jobs = listed(&project, &["list"]).await;
    assert_eq!(column(&jobs, "task"), json!(["use [redacted]", "tidy up"]));
    assert_eq!(column(&jobs, "enabled"), json!([false, true]));
    assert_eq!(jobs[0]["schedule"], json!({"kind": "cron", "expr": "0 9 * * mon-fri", "tz": "Asia/Tokyo"}));
    cron(&project, &["remove", added.succeeded()]).await;
    assert_contains(cron(&project, &["list"]).await, &["tidy up  [every 2h; main, session main]  next 20"]);
    project.run(&["cron", "runs", "news"]).await.failed(1, &["no job `news`", "cron list"]);
}

#[tokio::test]
async fn bad_times_and_tables_are_refused_with_their_cause() {
    let server = ModelServer::start(|_| Answer::hang()).await;
    let project = Project::new(&server, UNATTENDED);
    for (flags, cause) in [
        (&["--at", "03/04/2050 9:00"][..], "either way round"),
        (&["--at", "9am", "--tz", "CST"], "ambiguous"),
        (&["--cron", "*/90 * * * *"], "--every"),
        (&["--at", "17.30"], "write it like"),
        (&["--every", "0"], "between a second"),
        (&["--every", "1h", "--at", "5m"], "cannot be used with"),
        (&["--every", "1h", "--agent", "nobody"], "the agents are: main"),
    ] {
        project.run(&[&["cron", "add", "task"], flags].concat()).await.failed(2, &[cause]);
    }
    for (key, causes) in [
        ("active_hours = \"9-5\"", ["line 6", "08:00-22:00"]),
        ("timezone = \"PST\"", ["line 6", "ambiguous"]),
        ("agent = \"nobody\"", ["[heartbeat]", "no agent `nobody`"]),
    ] {
        Project::new(&server, &format!("[heartbeat]\n{key}")).run(&["serve"]).await.failed(2, &causes);
    }
}

#[tokio::test]
async fn after_sigkill_serve_finishes_the_run_and_other_trees_and_fires_nothing_again() {
    let did = |seen: &Seen| Answer::text(&format!("did {}", seen.task().lines().next().unwrap()));
    let (server, gate) = ModelServer::gated(|_| true, did).await;
    let project = Project::new(&server, UNATTENDED);
    project.write("other.toml", project.read("broodline.toml"));
    cron(&project, &["add", "--config", "other.toml", "--at", "1s", "theirs"]).await;
    let serve = project.start(&["serve"]);
    cron(&project, &["add", "--at", "1s", "job"]).await;
    server.asked_in_all(1).await;
    let run = project.start(&["run", "chore"]);
    server.asked_in_all(2).await;
    serve.kill_9().await;
    run.kill_9().await;

    gate.open();
    let mut serve = project.start(&["serve"]);
    let mut stdout = lines(&mut serve.child().stdout);
    let mut results = [line_with(&mut stdout, "").await, line_with(&mut stdout, "").await];
    results.sort();
    assert_eq!(results, ["did chore", "did job"]);
    let stopped = serve.signal(Signal::TERM).await;
    stopped.printed(0, &["1 job(s) here belong to other configs", "Stopped"]);
    assert_eq!(stdout.next_line().await.unwrap(), None);
    assert_eq!(project.rows().await.len(), 2);
    assert_eq!(column(&listed(&project, &["runs", "job"]).await, "text"), json!(["did job"]));
}

#[tokio::test]
async fn serve_prints_only_the_heartbeats_that_have_something_to_say() {
    let server = ModelServer::start(|seen| match seen.replies() {
        2 => Answer::text("The disk is full."),
        _ => Answer::text("HEARTBEAT_OK"),
    })
    .await;
    let project = Project::new(&server, &format!("{UNATTENDED}[heartbeat]\nevery = 1\nprompt = \"Look.\""));
    project.write("HEARTBEAT.md", "- the disk");
    let mut serve = project.start(&["serve"]);
    let mut stdout = lines(&mut serve.child().stdout);
    assert_eq!(line_with(&mut stdout, "").await, "The disk is full.");
    serve.signal(Signal::INT).await.succeeded();
    let first = &server.requests()[0];
    assert_contains(first.task(), &["Look.", "- the disk"]);
    assert!(!first.tools().contains(&"cron"));
}

#[tokio::test]
async fn the_heartbeat_does_not_send_a_checklist_that_is_hidden() {
    let server = ModelServer::start(|_| Answer::text("HEARTBEAT_OK")).await;
    let project = Project::new(&server, "[sandbox]\nhide = [\"HEART*.md\"]\n[heartbeat]\nevery = 1");
    project.write("HEARTBEAT.md", "- the disk");
    let mut serve = project.start(&["serve"]);
    let mut stderr = lines(&mut serve.child().stderr);
    assert_contains(line_with(&mut stderr, "cannot read").await, &["HEARTBEAT.md"]);
    serve.kill_9().await;
    assert_eq!(server.requests().len(), 0);
}

#[tokio::test]
async fn an_agents_job_runs_in_its_workspace_and_serve_says_how_to_approve() {
    let server = ModelServer::start(|seen| match (seen.task(), seen.replies()) {
        ("plan", 0) => {
            let job = json!({"schedule": {"at": "1s"}, "payload": {"message": "later"}});
            Answer::calls(&[("cron", json!({"action": "add", "job": job}))])
        }
        (_, 0) => Answer::calls(&[exec("cat note")]),
        _ => Answer::text(seen.last()),
    })
    .await;
    let project = Project::new(&server, "[sandbox]\nbackend = \"none\"\n[cron]\ntool = true");
    project.write("note", "from the workspace");
    assert_contains(project.run(&["run", "plan"]).await.succeeded(), &["jobId"]);

    let mut serve = project.start(&["serve"]);
    let (mut stdout, mut stderr) = (lines(&mut serve.child().stdout), lines(&mut serve.child().stderr));
    let advice = line_with(&mut stderr, "`broodline approve").await;
    let command: Vec<_> = advice.split('`').nth(1).unwrap().split(' ').skip(1).collect();
    project.run(&command).await.succeeded();
    line_with(&mut stdout, "from the workspace").await;
    serve.signal(Signal::TERM).await.succeeded();
    assert_eq!(cron(&project, &["list"]).await, "");
}

#[tokio::test]
async fn an_outside_agents_job_needs_no_model() {
    let project = Project::empty();
    project.write("broodline.toml", "[agents.coder.outside]\ncommand = \"echo swept\"\n");
    let add = ["cron", "add", "--agent", "coder", "--at", "1s", "sweep"];
    project.run(&[&add[..], &["--model", "a/b"]].concat()).await.failed(2, &["is an outside agent"]);
    project.run(&add).await.succeeded();
    let mut serve = project.start(&["serve"]);
    let mut stdout = lines(&mut serve.child().stdout);
    line_with(&mut stdout, "swept").await;
    serve.signal(Signal::TERM).await.succeeded();
}

#[tokio::test]
async fn a_job_and_the_heartbeat_continue_a_session_that_the_command_line_started() {
    let server = ModelServer::start(|seen| Answer::text(&format!("reply {}", seen.replies()))).await;
    for (config, job) in [("", true), ("[heartbeat]\nevery = 1", false)] {
        let project = Project::new(&server, &format!("{UNATTENDED}{config}"));
        project.write("HEARTBEAT.md", "- the disk");
        project.run(&["run", "--session", "main", "hello"]).await.succeeded();
        if job {
            cron(&project, &["add", "--at", "1s", "--session", "main", "remind me"]).await;
        }
        let mut serve = project.start(&["serve"]);
        let mut stdout = lines(&mut serve.child().stdout);
        assert_eq!(line_with(&mut stdout, "").await, "reply 1");
        serve.signal(Signal::INT).await.succeeded();
    }
}
