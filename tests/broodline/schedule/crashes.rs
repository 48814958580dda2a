//! Each due time fires once, whichever process runs the schedule and whenever it is killed.

use std::collections::BTreeSet;

use broodline::schedule::{RunStatus, Schedule};

use super::{Reports, answering_in, every, in_main, origin, serve, triggers};
use crate::support::faulty_store::Fault;
use crate::support::rig::{in_memory, on_disk, pass};

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_commit_neither_loses_nor_repeats_a_time() {
    origin().await;
    for (is_isolated, fault) in [true, false].into_iter().flat_map(|is_isolated| {
        [Fault::FailBefore, Fault::DieAfter, Fault::LoseAcknowledgement].map(|fault| (is_isolated, fault))
    }) {
        for write in 0.. {
            let (rig, case) = (answering_in(1), format!("{fault:?} at {write}, isolated: {is_isolated}"));
            let (first, reports) = (rig.start().await, Reports::default());
            let job = if is_isolated { every(10) } else { in_main(every(10)) };
            let id = Schedule::new(&first).add(job).await.unwrap().id;
            let so_far = first.faults.lock().writes;
            first.faults.lock().planned = Some((so_far + write, fault));

            let mut runner = reports.listen(Schedule::new(&first).runner());
            let mut end = std::pin::pin!(pass(28));
            let process = tokio::select! {
                stopped = &mut runner => {
                    assert!(stopped.unwrap().is_err(), "{case}");
                    let second = rig.start().await;
                    reports.listen(Schedule::new(&second).runner());
                    end.await;
                    second
                }
                () = &mut end => first,
            };

            let is_past_the_last = process.faults.lock().planned.take().is_some();
            let triggers = triggers(&process).await;
            assert_eq!(
                (triggers.len(), BTreeSet::from_iter(&triggers).len()),
                (2, 2),
                "{case}: {triggers:?}"
            );
            let runs = Schedule::new(&process).runs(&id).await.unwrap();
            let runs: Vec<_> = runs.iter().map(|run| (run.number, run.status)).collect();
            assert_eq!(runs, [(1, RunStatus::Ok), (2, RunStatus::Ok)], "{case}");
            assert!(reports.runs().is_sorted_by(|one, next| one.number < next.number), "{case}");
            process.shutdown().await.unwrap();
            if is_past_the_last {
                assert!(write >= 10, "{case}");
                break;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn two_supervisors_on_one_store_fire_and_report_each_time_once() {
    origin().await;
    for open in [in_memory(), on_disk()] {
        let mut rig = answering_in(1);
        rig.open = open;
        let (one, other, reports) = (rig.start().await, rig.start().await, Reports::default());
        for process in [&one, &other] {
            reports.listen(Schedule::new(process).runner());
        }
        Schedule::new(&one).add(every(10)).await.unwrap();
        Schedule::new(&other).add(in_main(every(10))).await.unwrap();
        pass(58).await;
        let triggers = triggers(&one).await;
        assert_eq!((triggers.len(), BTreeSet::from_iter(&triggers).len()), (10, 10));
        assert_eq!((reports.runs().len(), rig.model.turns().len()), (10, 10));
    }
}

#[tokio::test(start_paused = true)]
async fn a_runner_takes_over_the_run_of_a_process_that_died() {
    let (rig, origin) = (answering_in(20), origin().await);
    let (first, second) = (rig.start().await, rig.start().await);
    serve(&first).0.add(every(100)).await.unwrap();
    pass(105).await;
    let (_, reports) = serve(&second);
    pass(5).await;
    first.crash().await;
    pass(60).await;
    assert_eq!((reports.starts(origin), &*reports.runs()[0].text), (vec![100], "done"));
    assert_eq!(triggers(&second).await.len(), 1);
}
