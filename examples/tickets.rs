//! A ticket service with no model: an approval that takes days, a reminder, one charge, and the bank's webhook.
//!
//! The clock is paused, so the days pass in a moment. The service is restarted while the order waits, and the webhook
//! comes twice. With `Sqlite` in place of `Memory`, it also survives `kill -9` at any point.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use broodline::store::Memory;
use broodline::{BoxError, Builder, Consent, Context, Error, Supervisor, WorkerRef};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub(crate) const DAY: Duration = Duration::from_secs(24 * 3_600);
pub(crate) const TICKET: WorkerRef<Order, Booking> = WorkerRef::new("ticket");

#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) trip: String,
    pub(crate) cents: u32,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Booking {
    Declined,
    Expired,
    Booked { charge: usize, reference: String },
}

async fn ticket(cx: Context, order: Order, world: Arc<World>) -> Result<Booking, BoxError> {
    let request = format!("{} for {} cents", order.trip, order.cents);
    let mut approval = cx.ask_approval("book a ticket", &request).timeout(7 * DAY).into_future();
    let answer = tokio::select! {
        answer = &mut approval => answer?,
        slept = cx.sleep(2 * DAY) => {
            slept?;
            cx.step("remind", |key| world.send_mail(key, format!("Please decide on {request}."))).await?;
            approval.await?
        }
    };
    match answer {
        Some(true) => {}
        Some(false) => return Ok(Booking::Declined),
        None => return Ok(Booking::Expired),
    }

    let charge = match cx.once("charge", |key| world.charge(key, order.cents)).await {
        // The process died during the call, so only the bank knows whether it went through.
        Err(Error::OutcomeUnknown { .. }) => {
            cx.step("charge", |key| world.charge_unless_found(key, order.cents)).await?
        }
        charge => charge?,
    };
    Ok(Booking::Booked { charge, reference: cx.receive("settled").await? })
}

/// Handles the bank's webhook. A repeat is dropped by its key, or comes after the order has ended.
async fn webhook(service: &Supervisor, order: &str, event: &str, reference: &str) -> Result<(), Error> {
    match service.find(order).await?.signal("settled", reference).key(event).await {
        Ok(_) | Err(Error::TooLate { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}

pub(crate) fn add_service(builder: Builder, world: &Arc<World>) -> Builder {
    let world = Arc::clone(world);
    builder.worker(TICKET, move |cx, order| ticket(cx, order, Arc::clone(&world)))
}

/// Stands in for a mail server, which drops a repeat by its key, and for a bank, which does not.
#[derive(Default)]
pub(crate) struct World {
    pub(crate) mails: watch::Sender<BTreeMap<String, String>>,
    pub(crate) charges: watch::Sender<Vec<(String, u32)>>,
}

impl World {
    async fn send_mail(&self, key: String, text: String) -> Result<(), BoxError> {
        println!("mail: {text}");
        self.mails.send_modify(|mails| drop(mails.insert(key, text)));
        Ok(())
    }

    async fn charge(&self, key: String, cents: u32) -> Result<usize, BoxError> {
        println!("bank: charged {cents} cents");
        self.charges.send_modify(|charges| charges.push((key, cents)));
        Ok(self.charges.borrow().len())
    }

    async fn charge_unless_found(&self, key: String, cents: u32) -> Result<usize, BoxError> {
        let found = self.charges.borrow().iter().position(|(other, _)| *other == key);
        match found {
            Some(index) => Ok(index + 1),
            None => self.charge(key, cents).await,
        }
    }
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
pub(crate) async fn main() -> Result<(), BoxError> {
    let store = Memory::new();
    let world = Arc::new(World::default());
    let start = || add_service(Supervisor::builder(store.reopen()), &world).start();
    let order = Order { trip: "Oslo to Bergen".into(), cents: 8_900 };

    let service = start().await?;
    service.spawn_worker(TICKET, &order).key("order-17").await?;
    tokio::time::sleep(DAY).await;
    println!("day 1: the service restarts");
    service.shutdown().await?;

    // The key finds the order, so a client may send it again too.
    let service = start().await?;
    let ticket = service.spawn_worker(TICKET, &order).key("order-17").await?;
    tokio::time::sleep(2 * DAY).await;
    let approval = ticket.next_approval().await?.ok_or("the order has ended")?;
    println!("day 3: approved: {}", approval.permission.detail);
    service.answer_approval(&approval, Consent::Once).await?;

    world.charges.subscribe().wait_for(|charges| !charges.is_empty()).await?;
    for _ in 0..2 {
        webhook(&service, "order-17", "event-1", "ref-5521").await?;
    }
    println!("{:?}", ticket.output().await?);
    Ok(service.shutdown().await?)
}
