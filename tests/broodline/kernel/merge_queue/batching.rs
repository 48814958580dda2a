//! How many checks the queue runs, and that its promises hold for seeded mixes of changes, commands and crashes.

use std::collections::BTreeSet;

use broodline::{EndReason, EventKind};
use tokio::time::Instant;

use super::*;
use crate::support::repository::*;

/// The SplitMix64 generator.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % bound
    }

    /// Tasks that become ready over this many seconds. Some edit another's file, and some break another's word.
    fn tasks(
        &mut self,
        count: u64,
        seconds: u64,
        conflicts_percent: u64,
        breaks_percent: u64,
    ) -> Vec<String> {
        let task = |number: u64| {
            let other = (number + 1 + self.below(count - 1)) % count;
            let path = if self.below(100) < conflicts_percent { other } else { number };
            let breaks =
                if self.below(100) < breaks_percent { format!(" breaks:n{other}") } else { String::new() };
            format!("n{number} {path}{breaks} takes:{} mends:{}", 1 + self.below(seconds), self.below(10))
        };
        (0..count).map(task).collect()
    }
}

/// Returns the checks that the queue ran for each change.
async fn checks_per_change(count: u64, seconds: u64) -> f64 {
    let repository = Repository::default();
    let process = repository.equip(Rig::new(author), |builder| builder.lane("main", 1_000)).start().await;
    let mut sessions = Vec::new();
    for task in Dice(count).tasks(count, seconds, 5, 2) {
        sessions.push(change(&process, &task).await.unwrap());
    }
    let mut complete = 0;
    for session in &sessions {
        complete += usize::from(ended(session).await.is_complete());
    }
    let disk = repository.disk();
    assert_eq!((disk.landed.len(), BTreeSet::from_iter(&disk.landed).len()), (complete, complete));
    // An author cannot mend another's word that breaks its own.
    assert!(complete * 100 >= sessions.len() * 97 && disk.history.iter().all(is_sound));
    println!("{} checks for {count} changes, of which {complete} landed", disk.checks.len());
    disk.checks.len() as f64 / count as f64
}

#[tokio::test(start_paused = true)]
async fn a_thousand_changes_with_conflicts_and_failures_need_at_most_half_a_check_each() {
    assert!(checks_per_change(1_000, 20).await <= 0.5);
}

#[tokio::test(start_paused = true)]
async fn changes_that_arrive_no_faster_than_a_check_runs_are_still_batched() {
    assert!(checks_per_change(200, 200 * CHECK_SECONDS).await <= 0.5);
}

#[tokio::test(start_paused = true)]
async fn a_change_waits_for_company_only_while_some_is_coming_and_not_for_long() {
    let process = Repository::default().rig().start().await;
    let mut waits = Vec::new();
    for task in ["a one", "b two"] {
        let start = Instant::now();
        all_land(&start_all(&process, [task]).await).await;
        waits.push(start.elapsed().as_secs_f64().round() as u64 - CHECK_SECONDS);
        change(&process, "slow three takes:1000000").await.unwrap();
    }
    assert_eq!(waits, [0, 5]);
}

async fn run_seed(seed: u64) {
    let mut dice = Dice(seed);
    let repository = Repository::default();
    let resting = [0, 256][dice.below(2) as usize];
    let rig =
        repository.equip(Rig::new(author), move |builder| builder.lane("main", 50).resting_sessions(resting));
    let mut process = rig.start().await;
    repository.disk().process = process.faults.clone();
    let count = 2 + dice.below(24);
    let (seconds, conflicts, breaks) = (1 + dice.below(40), dice.below(50), dice.below(30));
    for task in dice.tasks(count, seconds, conflicts, breaks) {
        change(&process, &task).await.unwrap();
    }
    for event in 0..dice.below(8) {
        tokio::time::sleep(std::time::Duration::from_millis(250 * dice.below(40))).await;
        let victim = process.session(&format!("n{}", dice.below(count))).await;
        match dice.below(6) {
            0 => drop(victim.kill().await),
            1 => drop(victim.steer("Look again").await),
            2 => repository.disk().write(HOME, &format!("user{event}"), "edit"),
            3 => repository.disk().failing_checks += 1,
            _ => {
                process.crash().await;
                repository.disk().process = Default::default();
                process = rig.start().await;
                repository.disk().process = process.faults.clone();
            }
        }
    }

    let (mut reported, mut undisturbed) = (Vec::new(), Vec::new());
    for number in 0..count {
        let (name, session) = (format!("n{number}"), process.session(&format!("n{number}")).await);
        let outcome = ended(&session).await;
        let log = kinds(&session).await;
        let count = |is_kind: fn(&EventKind) -> bool| log.iter().filter(|kind| is_kind(kind)).count();
        let landings = count(|kind| matches!(kind, EventKind::Landed { .. }));
        assert_eq!(outcome.landed.is_some(), landings > 0, "{outcome:?}");
        assert!(
            landings > 0 || outcome.worktree.is_some() || outcome.end_reason == EndReason::Killed,
            "{outcome:?}"
        );
        reported.extend(std::iter::repeat_n(name.clone(), landings));
        if landings == 1 && count(|kind| matches!(kind, EventKind::MergeQueued { .. })) == 1 {
            undisturbed.push((session.row().await.unwrap().progress.merge.unwrap().ticket, name));
        }
    }
    process.shutdown().await.unwrap();
    let mut disk = repository.disk();
    assert!(disk.history.iter().all(is_sound));
    let files = disk.listing(HOME).join(" ");
    assert!(
        disk.landed.iter().all(|name| files.split(' ').any(|word| word == name)),
        "a landed change was lost"
    );
    undisturbed.sort();
    let places = undisturbed.iter().map(|(_, name)| disk.landed.iter().position(|landed| landed == name));
    assert!(places.is_sorted(), "{undisturbed:?} landed as {:?}", disk.landed);
    reported.sort();
    disk.landed.sort();
    assert_eq!(disk.landed, reported);
}

#[tokio::test(start_paused = true)]
async fn whatever_the_mix_each_change_lands_once_and_in_order_and_the_target_never_fails() {
    for seed in 0..30 {
        println!("seed {seed}");
        run_seed(seed).await;
    }
}
