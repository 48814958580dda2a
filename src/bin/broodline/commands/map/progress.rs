use std::time::{Duration, Instant};

use broodline::report::wording;
use broodline::{Money, Supervisor};
use parking_lot::Mutex;

use crate::ui::terminal;

const FRAME: Duration = Duration::from_millis(200);
const BAR_WIDTH: usize = 20;

pub(super) struct Progress {
    total: Option<usize>,
    started_at: Instant,
    counts: Mutex<Counts>,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    done: usize,
    failed: usize,
    /// These took no time, so they say nothing of the time that is left.
    earlier: usize,
}

impl Progress {
    pub(super) fn new(total: Option<usize>) -> Self {
        Self { total, started_at: Instant::now(), counts: Mutex::default() }
    }

    pub(super) fn count(&self, is_complete: bool, is_earlier: bool) {
        let mut counts = self.counts.lock();
        counts.done += 1;
        counts.failed += usize::from(!is_complete);
        counts.earlier += usize::from(is_earlier);
    }

    /// How many are done, and how many of those failed.
    pub(super) fn counts(&self) -> (usize, usize) {
        let Counts { done, failed, .. } = *self.counts.lock();
        (done, failed)
    }

    /// It never returns.
    pub(super) async fn keep_drawing(&self, supervisor: &Supervisor, budget: &str) {
        while terminal::can_draw() {
            let (mut line, Counts { done, earlier, .. }) =
                (self.figures(supervisor, budget).await, *self.counts.lock());
            if let Some(total) = self.total.filter(|total| *total > 0) {
                let filled = "#".repeat(BAR_WIDTH * done.min(total) / total);
                line = format!("[{filled:-<BAR_WIDTH$}] {line}");
                if done > earlier {
                    let left = self
                        .started_at
                        .elapsed()
                        .mul_f64(total.saturating_sub(done) as f64 / (done - earlier) as f64);
                    line += &format!(", {} left", wording::duration(left));
                }
            }
            terminal::draw(|_| vec![line]);
            tokio::time::sleep(FRAME).await;
        }
        std::future::pending().await
    }

    pub(super) async fn summary(&self, supervisor: &Supervisor, budget: &str) -> String {
        let figures = self.figures(supervisor, budget).await;
        match self.counts.lock().earlier {
            0 => format!("{figures}."),
            earlier => {
                format!("{figures}. {earlier} of them are from an earlier run; a new --name starts afresh.")
            }
        }
    }

    async fn figures(&self, supervisor: &Supervisor, budget: &str) -> String {
        let spent =
            supervisor.shared_budget(budget).await.ok().flatten().map(|(_, spent)| spent).unwrap_or_default();
        let (done, failed) = self.counts();
        let of = self.total.map(|total| format!("/{total}")).unwrap_or_default();
        let failed = (failed > 0).then(|| format!("{failed} failed"));
        let cost = (spent.cost > Money::default()).then(|| format!("cost {}", wording::money(spent.cost)));
        let parts = [
            Some(format!("{done}{of} done")),
            failed,
            Some(format!("{} tokens", wording::tokens(spent.tokens))),
            cost,
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}
