//! The ticket service of the examples charges once, wherever it crashes.

#[path = "../../../../examples/tickets.rs"]
mod service;

use std::sync::Arc;

use broodline::{Consent, Error, Reply, Timestamp};

use self::service::{Booking, DAY, Order, TICKET, World, add_service};
use crate::support::faulty_store::{Fault, Faults};
use crate::support::rig::*;

/// What the customer, the approver and the bank do. After a crash they do it all again.
async fn book(process: &Process, world: &World) -> Result<Booking, Error> {
    let order = Order { trip: "north".into(), cents: 8_900 };
    let ticket = process.spawn_worker(TICKET, order).key("order").await?;
    let ordered_at = ticket.row().await?.spec.created_at;
    let outside = async {
        // The clock jumps while the service rests. A sleep would let it poll the store hundreds of times in each run.
        pass(1).await;
        tokio::time::advance((ordered_at + 3 * DAY).since(Timestamp::now())).await;
        pass(1).await;
        for approval in ticket.approvals().await? {
            process.answer_approval(&approval, Consent::Once).await?;
        }
        drop(world.charges.subscribe().wait_for(|charges| !charges.is_empty()).await);
        for _ in 0..2 {
            match ticket.signal("settled", "ref").key("event").await {
                Ok(_) | Err(Error::TooLate { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    };
    Ok(tokio::try_join!(ticket.output(), outside)?.0)
}

/// Returns the number of writes of the first process.
async fn run(open: Opener, planned: Option<(usize, Fault)>) -> usize {
    let world = Arc::new(World::default());
    let shared = Arc::clone(&world);
    let mut rig = Rig::timed(|_| (0, Reply::default())).tuned(move |builder| add_service(builder, &shared));
    rig.open = open;
    let process = rig.try_start(Faults { planned, ..Faults::default() }).await.unwrap();
    let mut booking = book(&process, &world).await;
    let writes = process.faults.lock().writes;
    process.crash().await;
    if booking.is_err() {
        let process = rig.start().await;
        booking = book(&process, &world).await;
        process.shutdown().await.unwrap();
    }
    assert_eq!(booking, Ok(Booking::Booked { charge: 1, reference: "ref".into() }));
    assert_eq!((world.charges.borrow().len(), world.mails.borrow().len()), (1, 1));
    writes
}

async fn crash_everywhere(open: impl Fn() -> Opener) {
    let writes = run(open(), None).await;
    assert!(writes > 12, "the scenario has only {writes} writes");
    for write in 0..writes {
        for fault in [Fault::FailBefore, Fault::DieAfter] {
            println!("{fault:?} at write {write}");
            run(open(), Some((write, fault))).await;
        }
    }
}

#[test]
fn the_example_runs_to_its_end() {
    service::main().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_ticket_is_charged_once_after_a_crash_at_any_commit_in_memory() {
    crash_everywhere(in_memory).await;
}

#[tokio::test(start_paused = true)]
async fn a_ticket_is_charged_once_after_a_crash_at_any_commit_in_sqlite() {
    crash_everywhere(on_disk).await;
}

#[cfg(feature = "cli")]
#[tokio::test(start_paused = true)]
async fn a_ticket_is_charged_once_after_a_crash_at_any_commit_in_postgres() {
    let Some(open) = crate::support::postgres::opener() else { return };
    crash_everywhere(open).await;
}
