//! Where one run of a worker's function meets its session.
//!
//! The function is polled only while the session holds a slot. Once it has been still for a moment while it
//! waits for a child, the slot goes back, and when anything wakes it the slot is taken again first. So
//! however it joins or races its waits, it never keeps its children from running.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use ractor::ActorRef;
use tokio::sync::{Notify, oneshot, watch};

use super::session::{Message, Report};
use crate::catalog::NewSession;
use crate::{Error, Spec};

/// Giving a slot back and taking it again costs three commits, which a quick child is not worth.
const LINGER: Duration = Duration::from_millis(5);

pub(crate) struct Desk {
    session: ActorRef<Message>,
    pub(super) orders: Mutex<VecDeque<Order>>,
    waits: watch::Sender<usize>,
}

/// A spawn that the session has yet to take.
pub(super) struct Order {
    pub(super) birth: NewSession,
    pub(super) reply: oneshot::Sender<Result<Spec, Error>>,
}

pub(super) enum Request {
    TakeOrders,
    Checkpoint(Arc<str>, oneshot::Sender<()>),
    Park,
    Resume(oneshot::Sender<()>),
}

/// Says that the function waits for something that only other sessions can bring about.
pub(crate) struct Waiting(watch::Sender<usize>);

#[derive(Default)]
struct Bell(Notify);

impl Desk {
    pub(super) fn new(session: ActorRef<Message>) -> Arc<Self> {
        Arc::new(Self { session, orders: Mutex::default(), waits: watch::Sender::new(0) })
    }

    pub(crate) async fn spawn(self: &Arc<Self>, birth: NewSession) -> Result<Spec, Error> {
        let (reply, answer) = oneshot::channel();
        let is_first = {
            let mut orders = self.orders.lock();
            orders.push_back(Order { birth, reply });
            orders.len() == 1
        };
        if is_first {
            self.request(Request::TakeOrders);
        }
        answered(answer).await
    }

    pub(crate) async fn checkpoint(self: &Arc<Self>, value: Arc<str>) {
        let (reply, answer) = oneshot::channel();
        self.request(Request::Checkpoint(value, reply));
        answered(answer).await;
    }

    pub(crate) fn waiting(&self) -> Waiting {
        self.waits.send_modify(|count| *count += 1);
        Waiting(self.waits.clone())
    }

    fn request(self: &Arc<Self>, request: Request) {
        let _ = self.session.cast(Message::Report(Report::Desk(Arc::clone(self), request)));
    }

    pub(super) async fn run<T>(self: &Arc<Self>, function: impl Future<Output = T>) -> T {
        let (mut function, bell) = (pin!(function), Arc::new(Bell::default()));
        let (waker, mut waits) = (Waker::from(Arc::clone(&bell)), self.waits.subscribe());
        loop {
            if let Poll::Ready(output) = function.as_mut().poll(&mut Context::from_waker(&waker)) {
                return output;
            }
            tokio::task::coop::consume_budget().await;
            let is_still = async {
                while waits.wait_for(|count| *count > 0).await.is_ok() {
                    tokio::time::sleep(LINGER).await;
                    if *waits.borrow() > 0 {
                        break;
                    }
                }
            };
            tokio::select! {
                biased;
                () = bell.0.notified() => continue,
                () = is_still => self.request(Request::Park),
            }
            bell.0.notified().await;
            let (reply, answer) = oneshot::channel();
            self.request(Request::Resume(reply));
            answered(answer).await;
        }
    }
}

/// A session that does not answer is stopping the function, which must not take that for an error of its own.
async fn answered<T>(answer: oneshot::Receiver<T>) -> T {
    match answer.await {
        Ok(answer) => answer,
        Err(_) => std::future::pending().await,
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}
