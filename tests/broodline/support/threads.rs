//! Runs a kernel test on the multi-thread runtime, over a store that adds seeded delays.
//!
//! Tokio can pause time only on one thread. So here the rig's `pass` waits on a simulated clock, which moves on when
//! every thread is idle. The kernel's own timers stay on real time, so a test that depends on a deadline, a backoff or
//! polling cannot take part. Nor can one that uses a store with threads of its own, or that expects
//! simultaneous orders or calls to keep their order.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use super::eventually;

const WORKERS: usize = 4;
/// Longer than a worker keeps its slot while it waits for a child, which is the one timer that tests may depend on.
const SETTLING_TIME: Duration = Duration::from_millis(6);
const LONGEST_STALL_MICROS: u64 = 1_000;

thread_local! {
    static CURRENT: RefCell<Option<Arc<Simulation>>> = const { RefCell::new(None) };
}

/// Makes two tests of each async function: `NAME::paused` and `NAME::threads`.
macro_rules! on_both_runtimes {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test(start_paused = true)]
            async fn paused() {
                super::$test().await;
            }

            #[test]
            fn threads() {
                $crate::support::threads::run(super::$test());
            }
        }
    )+};
}
pub(crate) use on_both_runtimes;

/// What the threads of one test share.
#[derive(Default)]
pub(crate) struct Simulation {
    draws: AtomicU64,
    writes: AtomicU64,
    parks: AtomicU64,
    unparks: AtomicU64,
    clock: Mutex<Clock>,
}

#[derive(Default)]
struct Clock {
    seconds: u64,
    timers: BTreeMap<u64, Vec<oneshot::Sender<()>>>,
}

/// A number that depends only on the key and on `BROODLINE_TEST_SEED`.
pub(crate) fn random(key: impl Hash) -> u64 {
    static SEED: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("BROODLINE_TEST_SEED").ok());
    let mut hasher = DefaultHasher::new();
    (&*SEED, key).hash(&mut hasher);
    hasher.finish()
}

pub(crate) fn run(test: impl Future<Output = ()>) {
    let simulation = Arc::new(Simulation::default());
    let [starting, parking, unparking] = [(); 3].map(|()| Arc::clone(&simulation));
    let runtime = Builder::new_multi_thread()
        .worker_threads(WORKERS)
        .enable_all()
        .on_thread_start(move || CURRENT.set(Some(Arc::clone(&starting))))
        .on_thread_park(move || _ = parking.parks.fetch_add(1, Ordering::SeqCst))
        .on_thread_unpark(move || _ = unparking.unparks.fetch_add(1, Ordering::SeqCst))
        .build()
        .unwrap();
    CURRENT.set(Some(Arc::clone(&simulation)));
    runtime.block_on(eventually("the test to end", simulation.drive(test)));
    CURRENT.set(None);
}

impl Simulation {
    /// Returns `None` outside a test on the multi-thread runtime.
    pub(crate) fn current() -> Option<Arc<Self>> {
        CURRENT.with_borrow(Clone::clone)
    }

    pub(crate) async fn pass(&self, seconds: u64) {
        let (ring, rung) = oneshot::channel();
        {
            let mut clock = self.clock.lock();
            let due = clock.seconds + seconds;
            clock.timers.entry(due).or_default().push(ring);
        }
        let _ = rung.await;
    }

    /// Moves the clock on whenever the test and all threads have been idle twice, with no write in between.
    async fn drive(&self, test: impl Future<Output = ()>) {
        let mut test = pin!(test);
        let mut writes_when_idle = None;
        loop {
            // The timer is a task, so that it fires after every shorter one that was already set.
            let settled = tokio::spawn(tokio::time::sleep(SETTLING_TIME));
            tokio::select! {
                biased;
                () = &mut test => return,
                _ = settled => {}
            }
            // The last thread to park may have woken the test, so the test is polled in between two looks.
            let Some(unparks) = self.wait_until_idle() else { continue };
            let draws = self.draws.load(Ordering::SeqCst);
            if poll_fn(|cx| Poll::Ready(test.as_mut().poll(cx).is_ready())).await {
                return;
            }
            let is_idle = self.is_idle_since(unparks) && self.draws.load(Ordering::SeqCst) == draws;
            let writes = is_idle.then(|| self.writes.load(Ordering::SeqCst));
            if is_idle && writes == writes_when_idle {
                self.advance();
                writes_when_idle = None;
            } else {
                writes_when_idle = writes;
            }
        }
    }

    /// Returns the wake-up count at a moment when all threads were parked, unless they stay busy.
    fn wait_until_idle(&self) -> Option<u64> {
        for _ in 0..10 {
            let unparks = self.unparks.load(Ordering::SeqCst);
            if self.is_idle_since(unparks) {
                return Some(unparks);
            }
            std::thread::sleep(Duration::from_micros(100));
        }
        None
    }

    /// A thread that has been told to wake still counts as parked, but then its task is in the global queue.
    fn is_idle_since(&self, unparks: u64) -> bool {
        self.parks.load(Ordering::SeqCst) == unparks + WORKERS as u64
            && Handle::current().metrics().global_queue_depth() == 0
            && self.unparks.load(Ordering::SeqCst) == unparks
    }

    fn advance(&self) {
        let mut clock = self.clock.lock();
        while let Some((due, mut timers)) = clock.timers.pop_first() {
            timers.retain(|timer| !timer.is_closed());
            if !timers.is_empty() {
                clock.seconds = due;
                timers.into_iter().for_each(|timer| _ = timer.send(()));
                return;
            }
        }
    }

    fn draw(&self) -> u64 {
        random(self.draws.fetch_add(1, Ordering::Relaxed))
    }
}

/// Now and then blocks the thread for a moment, as if the system had preempted it.
pub(crate) fn stall() {
    let Some(simulation) = Simulation::current() else { return };
    if simulation.draw() % 4 == 0 {
        std::thread::sleep(Duration::from_micros(simulation.draw() % LONGEST_STALL_MICROS));
    }
}

/// Delays a call of the store on its way there and on its way back, so that others can overtake it.
pub(crate) async fn delayed<T>(call: impl Future<Output = T>) -> T {
    delay().await;
    let answer = call.await;
    delay().await;
    answer
}

async fn delay() {
    let Some(simulation) = Simulation::current() else { return };
    // The test's own future is no task, and would look idle while it yields.
    if tokio::task::try_id().is_some() {
        for _ in 0..simulation.draw() % 3 {
            tokio::task::yield_now().await;
        }
    }
    stall();
}

/// Makes the clock wait for the effects of a write.
pub(crate) fn note_write() {
    if let Some(simulation) = Simulation::current() {
        simulation.writes.fetch_add(1, Ordering::SeqCst);
    }
}
