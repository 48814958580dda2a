use std::time::Duration;

use broodline::schedule::{Job, RunStatus, Schedule, When};
use broodline::{Reply, Thinking, Timestamp};

use super::{Reports, answering_in, every, in_main, moment, origin, serve, triggers};
use crate::support::assert_contains;
use crate::support::rig::{FOR_EVER, Rig, answer, name, pass};

#[tokio::test(start_paused = true)]
async fn an_isolated_job_gets_a_fresh_root_on_the_cron_lane_at_each_due_time() {
    let (rig, origin) = (answering_in(1), origin().await);
    let process = rig.start().await;
    let (schedule, reports) = serve(&process);
    let mut job = every(10);
    (job.thinking, job.settings) = (Some(Thinking::Low), [("workspace".into(), "here".into())].into());
    let id = schedule.add(job.clone()).await.unwrap().id;
    pass(35).await;

    assert_eq!(reports.starts(origin), [10, 20, 30]);
    assert_eq!(schedule.runs(&id).await.unwrap(), reports.runs());
    let roots = process.roots().await.unwrap();
    assert_eq!(roots.len(), 3);
    for (root, run) in roots.iter().zip(reports.runs()) {
        let due = jiff::Timestamp::from_second(run.due.as_millis() as i64 / 1000).unwrap();
        assert_eq!(root.spec.trigger, Some(format!("cron {id} {due}")));
        assert_eq!((root.spec.lane(), root.spec.thinking), ("cron", job.thinking));
        assert_eq!(root.spec.settings, job.settings);
        assert_eq!((run.session, run.status, &*run.text), (Some(root.spec.id), RunStatus::Ok, "done"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_in_the_main_session_waits_until_that_is_idle_and_gets_its_own_answer() {
    let rig = Rig::timed(|turn| match turn.last() {
        "slow" => (25, Reply::text("the user's")),
        _ => (1, Reply::text(format!("after {} replies", turn.replies()))),
    });
    let (origin, process) = (origin().await, rig.start().await);
    let (schedule, reports) = serve(&process);
    schedule.add(in_main(every(20))).await.unwrap();
    let main = process.spawn("main", "slow").session("main").await.unwrap();
    assert_eq!(answer(&main).await, "the user's");
    pass(20).await;

    let texts: Vec<_> = reports.runs().into_iter().map(|run| run.text).collect();
    assert_eq!(texts, ["after 1 replies", "after 2 replies"]);
    assert!(matches!(reports.starts(origin)[..], [25 | 26, 40]), "{:?}", reports.starts(origin));
}

#[tokio::test(start_paused = true)]
async fn missed_times_fire_once() {
    let (rig, origin) = (answering_in(1), origin().await);
    let process = rig.start().await;
    Schedule::new(&process).add(every(10)).await.unwrap();
    pass(95).await;
    let (_, reports) = serve(&process);
    pass(8).await;
    assert_eq!(reports.starts(origin), [95, 100]);
    assert_eq!(reports.runs()[0].due, origin + Duration::from_secs(10));
}

#[tokio::test(start_paused = true)]
async fn a_job_never_overlaps_itself_even_when_asked_to_run() {
    let rig = answering_in(25).tuned(|builder| builder.lane("cron", 4));
    let (origin, process) = (origin().await, rig.start().await);
    let (schedule, reports) = serve(&process);
    let id = schedule.add(every(10)).await.unwrap().id;
    pass(12).await;
    assert!(schedule.run_now(&id).await.unwrap().is_running());
    pass(75).await;
    assert_eq!(reports.starts(origin), [10, 35, 60]);
}

#[tokio::test(start_paused = true)]
async fn a_failing_job_backs_off_and_a_success_ends_that() {
    let (rig, origin) = (answering_in(2), origin().await);
    let process = rig.start().await;
    let (schedule, reports) = serve(&process);
    let mut job = every(10);
    job.timeout = Some(Duration::from_secs(1));
    let id = schedule.add(job).await.unwrap().id;
    pass(5_000).await;
    schedule.update(&id, |job| job.timeout = None).await.unwrap();
    pass(3_525).await;

    let runs = reports.runs();
    let rests = runs.windows(2).map(|pair| pair[1].started_at.since(pair[0].ended_at).as_secs());
    assert_eq!(rests.take(6).collect::<Vec<_>>(), [30, 60, 300, 900, 3600, 3600]);
    assert_contains(&runs[0].text, &["timeout"]);
    assert_eq!(reports.starts(origin)[6..], [8506, 8510, 8520]);
    assert_eq!(schedule.find(&id).await.unwrap().failures, 0);
}

#[tokio::test(start_paused = true)]
async fn a_time_whose_task_could_not_start_is_tried_again_and_then_the_job_is_deleted() {
    let (rig, origin) = (answering_in(1), origin().await);
    let process = rig.start().await;
    let (schedule, reports) = serve(&process);
    let mut job = Job::new("main", "job", When::at(origin + Duration::from_secs(5)));
    (job.model, job.delete_after_run) = (Some("absent".into()), true);
    let id = schedule.add(job).await.unwrap().id;
    pass(10).await;
    assert_contains(&schedule.runs(&id).await.unwrap()[0].text, &["could not start", "`absent`"]);
    schedule.update(&id, |job| job.model = None).await.unwrap();
    pass(100).await;
    assert_eq!(reports.starts(origin), [5, 35]);
    assert_eq!(process.notes("").await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn another_process_disables_runs_and_enables_a_job() {
    let (rig, origin) = (answering_in(0), origin().await);
    let (process, other) = (rig.start().await, Schedule::new(&rig.passive_supervisor().await));
    let (_, reports) = serve(&process);
    let id = other.add(every(10)).await.unwrap().id;
    let once =
        other.add(Job::new("main", "once", When::at(origin + Duration::from_secs(3)))).await.unwrap().id;
    pass(15).await;
    for id in [&id, &once] {
        assert_eq!(other.update(id, |job| job.is_enabled = false).await.unwrap().next(), None);
    }
    pass(20).await;
    other.run_now(&id).await.unwrap();
    pass(20).await;
    for id in [&id, &once] {
        other.update(id, |job| job.is_enabled = true).await.unwrap();
    }
    pass(10).await;
    other.remove(&id).await.unwrap();
    pass(30).await;
    assert!(matches!(reports.starts(origin)[..], [3, 10, 35 | 36, 60]), "{:?}", reports.starts(origin));
}

#[tokio::test(start_paused = true)]
async fn an_idle_runner_writes_nothing_and_ends_with_its_supervisor() {
    let rig = answering_in(0);
    let process = rig.start().await;
    let schedule = Schedule::new(&process);
    schedule.add(every(FOR_EVER)).await.unwrap();
    schedule.add(Job::new("theirs", "job", When::at(Timestamp::now()))).await.unwrap();
    let writes = process.faults.lock().writes;
    let runner = Reports::default().listen(schedule.runner().only(|job| job.agent == "main"));
    pass(100).await;
    assert_eq!(process.faults.lock().writes, writes);
    process.shutdown().await.unwrap();
    assert_eq!(runner.await.unwrap(), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn the_history_keeps_the_start_of_the_last_twenty_answers() {
    let rig = Rig::timed(|turn| (0, Reply::text(name(turn).repeat(1_000))));
    let (_, process) = (origin().await, rig.start().await);
    let (schedule, reports) = serve(&process);
    let id = schedule.add(every(2)).await.unwrap().id;
    pass(51).await;
    let runs = schedule.runs(&id).await.unwrap();
    assert_eq!(runs.iter().map(|run| run.number).collect::<Vec<_>>(), (6..=25).collect::<Vec<_>>());
    assert!(runs[0].text.ends_with("jo [cut at 2000 characters]"));
    assert_eq!(reports.runs()[0].text.len(), 3_000);
}

#[tokio::test(start_paused = true)]
async fn a_killed_run_is_a_failure_and_a_killed_session_says_how_to_free_it() {
    let (rig, _) = (answering_in(5), origin().await);
    let process = rig.start().await;
    let (schedule, reports) = serve(&process);
    schedule.add(in_main(every(10))).await.unwrap();
    pass(12).await;
    process.session("main").await.kill().await.unwrap();
    pass(40).await;
    process.session("main").await.reset().await.unwrap();
    pass(57).await;
    let texts: Vec<_> = reports.runs().into_iter().map(|run| run.text).collect();
    let refusal = "it could not start: the session agent:main:main has ended; reset it to free its name";
    assert_eq!(texts, ["killed", refusal, "done"]);
}

/// Each runtime's paused clock starts from the real one, so the second is behind the first.
#[test]
fn a_clock_that_is_set_back_fires_no_time_again() {
    let rig = answering_in(0);
    let life = |from: &str, seconds| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build();
        runtime.unwrap().block_on(async {
            tokio::time::advance(moment(from).since(Timestamp::now())).await;
            let process = rig.start().await;
            let (schedule, _) = serve(&process);
            match schedule.list().await.unwrap().pop() {
                None => {
                    let when = When::cron("* * * * *", "UTC".parse().unwrap()).unwrap();
                    schedule.add(Job::new("main", "job", when)).await.unwrap();
                }
                Some(entry) => {
                    for is_enabled in [false, true] {
                        schedule.update(&entry.id, |job| job.is_enabled = is_enabled).await.unwrap();
                    }
                }
            }
            pass(seconds).await;
            let triggers = triggers(&process).await;
            process.shutdown().await.unwrap();
            triggers.iter().map(|trigger| trigger[25..30].to_owned()).collect::<Vec<_>>()
        })
    };
    assert_eq!(life("2050-01-01T10:00:30Z", 120), ["10:01", "10:02"]);
    assert_eq!(life("2050-01-01T09:58:30Z", 300), ["10:01", "10:02", "10:03"]);
}
