use std::time::Duration;

use broodline::schedule::{Cron, Job, Schedule, When};
use broodline::tools::Workspace;
use broodline::{Budget, Reply, Spawn, Supervisor};
use serde_json::{Value, json};

use super::{every, in_main, origin, serve};
use crate::support::assert_contains;
use crate::support::rig::{Rig, answer, name, pass};

/// A task that is JSON is the arguments of a call, whose result is the answer.
fn start_with_cron() -> Rig {
    let rig = Rig::timed(|turn| match (turn.replies(), name(turn).starts_with('{')) {
        (0, true) => (0, Reply::call("cron", name(turn))),
        (1, true) => (0, Reply::text(turn.last())),
        _ => (0, Reply::text("done")),
    });
    rig.shaped(|agent| agent.tool(Cron::default().max_jobs(3)))
}

async fn call_as(supervisor: &Supervisor, arguments: Value, shape: impl FnOnce(Spawn) -> Spawn) -> String {
    answer(&shape(supervisor.spawn("main", arguments.to_string())).await.unwrap()).await
}

async fn call(supervisor: &Supervisor, arguments: Value) -> String {
    call_as(supervisor, arguments, |spawn| spawn).await
}

fn add(schedule: Value, target: &str) -> Value {
    let payload = json!({"kind": "agentTurn", "message": "job"});
    json!({"action": "add", "job": {"name": "it", "schedule": schedule, "sessionTarget": target, "payload": payload}})
}

fn soon(target: &str) -> Value {
    add(json!({"kind": "at", "at": "10s"}), target)
}

fn narrowed(spawn: Spawn) -> Spawn {
    let spawn = spawn.tools(["cron", "look"]).channel("chat").setting("workspace", "mine");
    spawn.budget(Budget::default().max_tokens(900_000)).require_sandbox()
}

#[tokio::test(start_paused = true)]
async fn an_agent_adds_changes_runs_and_removes_a_job() {
    let (rig, _) = (start_with_cron(), origin().await);
    let process = rig.start().await;
    let (schedule, _) = serve(&process);
    let added =
        call(&process, add(json!({"kind": "cron", "expr": "0 9 1 1 *", "tz": "Asia/Tokyo"}), "isolated"))
            .await;
    assert_contains(&added, &["0 9 1 1 * in Asia/Tokyo", "-01-01T09:00:00+09:00"]);
    let id = serde_json::from_str::<Value>(&added).unwrap()["jobId"].clone();

    call(
        &process,
        json!({"action": "update", "jobId": id, "patch": {"enabled": false, "payload": {"text": "new"}}}),
    )
    .await;
    assert_contains(
        call(&process, json!({"action": "list"})).await,
        &[r#""enabled":false"#, r#""message":"new""#],
    );
    call(&process, json!({"action": "run", "id": id})).await;
    pass(3).await;
    assert_eq!(rig.turns("new").len(), 1);
    assert_contains(call(&process, json!({"action": "runs", "jobId": "IT"})).await, &[r#""text":"done""#]);
    assert_contains(call(&process, json!({"action": "status"})).await, &[r#""jobs":1"#, r#""now":"20"#]);
    call(&process, json!({"action": "remove", "jobId": id})).await;

    call(&process, json!({"action": "wake", "text": "get up", "mode": "now"})).await;
    pass(3).await;
    assert_contains(process.session("main").await.row().await.unwrap().spec.task, &["get up"]);
    assert_eq!(schedule.list().await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_job_gets_no_more_than_the_session_that_made_or_rewrote_it() {
    let (rig, _) = (start_with_cron(), origin().await);
    let process = rig.start().await;
    let (schedule, reports) = serve(&process);
    let owners = schedule.add(every(10)).await.unwrap().id;
    call_as(&process, soon("isolated"), narrowed).await;
    call_as(
        &process,
        json!({"action": "update", "jobId": owners, "job": {"payload": {"message": "x"}}}),
        narrowed,
    )
    .await;
    pass(15).await;

    assert_eq!(reports.runs().len(), 2);
    let maker = process.roots().await.unwrap().remove(0).spec;
    for run in reports.runs() {
        let spec = process.session(&run.session.unwrap().to_string()).await.row().await.unwrap().spec;
        assert_eq!(
            (&spec.tools, &spec.channel, &spec.settings),
            (&maker.tools, &maker.channel, &maker.settings)
        );
        assert_eq!((spec.budget, spec.needs_sandbox), (maker.budget, true));
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_enters_its_makers_session_but_not_one_that_may_do_more() {
    let (rig, _) = (start_with_cron(), origin().await);
    let process = rig.start().await;
    let (_, reports) = serve(&process);
    answer(&process.spawn("main", "hello").session("main").await.unwrap()).await;
    call_as(&process, soon("main"), |spawn| spawn.tools(["cron"])).await;
    pass(2).await;
    call_as(&process, soon("current"), |spawn| narrowed(spawn).session("own")).await;
    pass(15).await;

    let (runs, own) = (reports.runs(), process.session("own").await.row().await.unwrap().spec);
    assert_contains(&runs[0].text, &["agent:main:main may do more"]);
    assert_eq!((runs[1].session, own.channel.as_deref()), (Some(own.id), Some("chat")));
}

#[tokio::test(start_paused = true)]
async fn an_agent_is_held_to_its_own_jobs_and_to_the_limits() {
    let rig = start_with_cron();
    let process = rig.start().await;
    let schedule = Schedule::new(&process);
    let theirs = schedule
        .add(Job::new("other", "theirs", When::every(Duration::from_secs(5)).unwrap()))
        .await
        .unwrap();
    let with = |field: &str, value: Value| {
        let mut arguments = soon("main");
        arguments["job"][field] = value;
        arguments
    };
    for (arguments, result) in [
        (json!({"action": "list"}), "[]"),
        (json!({"action": "remove", "jobId": theirs.id}), "there is no job"),
        (json!({"action": "add"}), "Give `job`"),
        (add(json!({"everyMs": 59_000}), ""), "min_interval is 1m"),
        (add(json!({"expr": "0,30 0 9 * * *"}), ""), "min_interval is 1m"),
        (add(json!({"everyMs": 60_000, "at": "5m"}), ""), "exactly one"),
        (soon("current"), "ends with its task"),
        (with("agentId", json!("other")), "only for your own agent"),
        (with("delivery", json!({"mode": "webhook"})), "not supported"),
        (with("payload", json!({"message": "x", "model": "big"})), "Only an isolated job"),
        (with("payload", json!({"message": "x".repeat(20_000)})), "at most 16384 bytes"),
    ] {
        assert_contains(call(&process, arguments).await, &[result]);
    }
    for _ in 0..3 {
        schedule.add(in_main(every(5))).await.unwrap();
    }
    assert_contains(call(&process, soon("main")).await, &["max_jobs (3)"]);
    assert_eq!(schedule.list().await.unwrap().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_runs_itself_is_held_to_the_least_interval() {
    let (rig, origin) = (start_with_cron(), origin().await);
    let process = rig.start().await;
    let mut job = Job::new("main", json!({"action": "run", "jobId": "me"}).to_string(), When::at(origin));
    job.name = "me".into();
    Schedule::new(&process).add(job).await.unwrap();
    let (_, reports) = serve(&process);
    pass(150).await;
    assert_eq!(reports.starts(origin), [0, 60, 120]);
}

#[tokio::test(start_paused = true)]
async fn a_job_is_kept_out_by_another_workspace_but_not_by_a_change_of_skills() {
    let (rig, _) = (start_with_cron(), origin().await);
    let process = rig.start().await;
    let (_, reports) = serve(&process);
    let at = |spawn: Spawn, folder, skills| {
        spawn.setting(Workspace::SETTING, folder).setting(Workspace::READABLE, skills)
    };
    answer(&at(process.spawn("main", "hello"), "here", "/new").session("main").await.unwrap()).await;
    for folder in ["here", "there"] {
        call_as(&process, soon("main"), |spawn| at(spawn, folder, "/old")).await;
        pass(15).await;
    }
    assert_eq!(reports.runs()[0].text, "done");
    assert_contains(&reports.runs()[1].text, &["has another `workspace`"]);
}

#[tokio::test(start_paused = true)]
async fn a_session_cannot_set_off_a_job_that_may_do_more_nor_see_one_of_another_workspace() {
    let rig = start_with_cron();
    let process = rig.start().await;
    let (schedule, mut far) = (Schedule::new(&process), every(3_600));
    far.settings.insert(Workspace::SETTING.into(), "far".into());
    let (owners, far) = (schedule.add(every(3_600)).await.unwrap().id, schedule.add(far).await.unwrap().id);
    assert_contains(call(&process, json!({"action": "runs", "jobId": far})).await, &["there is no job"]);
    let update = |job| json!({"action": "update", "jobId": owners, "job": job});
    assert_contains(
        call_as(&process, update(json!({"enabled": false})), narrowed).await,
        &[r#""enabled":false"#],
    );
    for arguments in [
        json!({"action": "run", "jobId": owners}),
        update(json!({"enabled": true})),
        update(json!({"schedule": {"everyMs": 60_000}})),
    ] {
        assert_contains(call_as(&process, arguments, narrowed).await, &["may do more than you"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_keeps_its_users_cap_and_is_no_way_round_its_makers() {
    let (rig, _) = (start_with_cron(), origin().await);
    let process = rig.start().await;
    let ((schedule, reports), mut capped) = (serve(&process), every(20));
    capped.budget = Budget::default().max_tokens(50);
    let id = schedule.add(capped).await.unwrap().id;
    answer(&process.spawn("main", "hello").session("main").await.unwrap()).await;
    call(&process, json!({"action": "update", "jobId": id, "job": {"payload": {"message": "x"}}})).await;
    call_as(&process, soon("main"), |spawn| spawn.budget(Budget::default().max_tokens(900_000))).await;
    pass(25).await;
    assert_contains(&reports.runs()[0].text, &["may do more"]);
    assert_contains(&reports.runs()[1].text, &["max_tokens (50)"]);
}

#[tokio::test(start_paused = true)]
async fn a_one_off_job_is_not_deleted_while_it_has_times_to_come() {
    let (rig, origin) = (start_with_cron(), origin().await);
    let process = rig.start().await;
    let (schedule, reports) = serve(&process);
    call(&process, soon("isolated")).await;
    call(&process, json!({"action": "run", "jobId": "it"})).await;
    pass(3).await;
    call(&process, json!({"action": "update", "jobId": "it", "job": {"schedule": {"everyMs": 60_000}}}))
        .await;
    pass(150).await;
    assert_eq!((reports.starts(origin).len(), schedule.list().await.unwrap().len()), (3, 1));
}
