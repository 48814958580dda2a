//! Waiting for some of the children, and results that are too long to deliver whole.

use broodline::{EndReason, Reply};
use serde_json::{Value, json};

use crate::support::assert_contains;
use crate::support::rig::*;

/// The children take 10, 20 and 30 s, and one fails after 5.
async fn join(arguments: Value) -> (usize, String, Vec<EndReason>) {
    let rig = Rig::timed(move |turn| match (name(turn), turn.replies()) {
        ("root", 0) => {
            let reply = spawn(["10", "20", "30"]).and_spawn("99", json!({"runTimeoutSeconds": 5}));
            (0, reply.and_call("sessions_yield", &arguments))
        }
        ("root", _) => (0, Reply::text("done")),
        (seconds, _) => (seconds.parse().unwrap(), Reply::text("RESULT")),
    });
    let (process, _) = rig.begin().await;
    pass(1).await;
    process.crash().await;
    let root = rig.start().await.session("root").await;
    answer(&root).await;
    let reasons =
        root.children().await.unwrap().into_iter().map(|row| row.progress.outcome.unwrap().end_reason);
    (rig.turns("root")[1].heard("RESULT"), outputs(&root).await.pop().unwrap(), reasons.take(3).collect())
}

#[tokio::test(start_paused = true)]
async fn a_join_waits_for_all_any_or_some_until_its_timeout_and_may_kill_the_rest() {
    use EndReason::{Complete, Killed};
    let cases = [
        (json!({"until": "all"}), 3, "4 subagent(s) ended", [Complete; 3]),
        (json!({"until": "any"}), 0, "3 still running", [Complete; 3]),
        (json!({"until": 3}), 2, "1 still running", [Complete; 3]),
        (json!({"timeoutSeconds": 15}), 1, "timed out", [Complete; 3]),
        // A child that failed does not count as the first to finish.
        (json!({"until": "any", "killRest": true}), 1, "killed", [Complete, Killed, Killed]),
        (json!({"timeoutSeconds": 25, "killRest": true}), 2, "killed", [Complete, Complete, Killed]),
    ];
    for (arguments, results, summary, reasons) in cases {
        let (heard, told, ends) = join(arguments.clone()).await;
        assert_eq!((heard, ends), (results, reasons.into()), "{arguments}");
        assert_contains(told, &[summary]);
    }
}

async fn long_results_share_the_parents_window_and_can_be_paged_through_whole() {
    let long = |name: &str| (0..4_000).map(|line| format!("{name}é{line}\n")).collect::<String>();
    let mut rig = Rig::timed(move |turn| match (name(turn), turn.replies()) {
        ("root", 0) => (0, spawn_and_join(["a", "b", "c", "short"])),
        ("root", 1) => (0, Reply::call("subagents", json!({"action": "result", "target": "b"}))),
        ("root", _) => match turn.last().split_once("Go on with offset ") {
            Some((_, rest)) => {
                let offset: usize = rest.trim_end_matches(".]").parse().unwrap();
                (0, Reply::call("subagents", json!({"action": "result", "target": "b", "offset": offset})))
            }
            None => (0, Reply::text("done")),
        },
        ("short", _) => (0, Reply::text("brief and whole")),
        (name, _) => (0, Reply::text(long(name))),
    });
    rig.model = rig.model.with_window(40_000);
    let (process, root) = rig.begin().await;
    answer(&root).await;

    let turn = &rig.turns("root")[1];
    let bytes: usize = turn.messages.iter().map(|message| message.text().len()).sum();
    assert!((45_000..63_000).contains(&bytes), "{bytes} bytes, of which half the window is 60,000");
    assert_eq!((turn.heard("These are the first"), turn.heard("brief and whole")), (3, 1));
    let told = outputs(&root).await;
    let pages = told
        .iter()
        .filter_map(|text| text.strip_prefix("<subagent_result>\n")?.split_once("\n</subagent_result>"));
    assert_eq!(pages.map(|(page, _)| page).collect::<String>(), long("b"));
    assert_eq!(answer(&process.session("c").await).await, long("c"));
}

on_both_runtimes!(long_results_share_the_parents_window_and_can_be_paged_through_whole,);
