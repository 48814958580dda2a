//! A tree's tokens. Each call reserves before it starts, so parallel calls cannot overshoot together.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Some providers refuse a smaller cap, and no useful reply fits in one.
const LEAST_OUTPUT: u64 = 16;

pub(super) struct Budget {
    max_tokens: Option<u64>,
    ledger: Mutex<Ledger>,
    freed: Notify,
    /// Held-back calls stand in line, so that one release wakes one of them.
    line: tokio::sync::Mutex<()>,
}

struct Ledger {
    spent: u64,
    reserved: u64,
}

/// Tokens set aside for one call. Drop it only after what the call cost has been charged.
pub(super) struct Reservation {
    budget: Arc<Budget>,
    tokens: u64,
    pub(super) output_cap: Option<u64>,
}

pub(super) enum Denial {
    HeldBack,
    Exhausted(String),
}

impl Budget {
    pub(super) fn new(max_tokens: Option<u64>, spent: u64) -> Self {
        let ledger = Mutex::new(Ledger { spent, reserved: 0 });
        Self { max_tokens, ledger, freed: Notify::new(), line: tokio::sync::Mutex::default() }
    }

    pub(super) fn charge(&self, tokens: u64) {
        let mut ledger = self.ledger.lock();
        ledger.spent = ledger.spent.saturating_add(tokens);
    }

    /// Reserves for a call with `input` tokens, and as much of `output` as is left. What `held` had set aside is this call's to use.
    pub(super) fn reserve(
        self: &Arc<Self>,
        input: u64,
        output: u64,
        mut held: Option<Reservation>,
    ) -> Result<Reservation, Denial> {
        let reservation = |tokens, output_cap| Reservation { budget: Arc::clone(self), tokens, output_cap };
        let Some(max_tokens) = self.max_tokens else { return Ok(reservation(0, None)) };
        let mut ledger = self.ledger.lock();
        ledger.reserved -= held.as_mut().map_or(0, |held| std::mem::take(&mut held.tokens));
        let left = max_tokens.saturating_sub(ledger.spent);
        let output = left.saturating_sub(input).min(output);
        if output < LEAST_OUTPUT {
            let message = format!(
                "its next call needs about {input} tokens of input, and {left} of the tree's max_tokens ({max_tokens}) are left"
            );
            return Err(Denial::Exhausted(message));
        }
        if input + output > left.saturating_sub(ledger.reserved) {
            return Err(Denial::HeldBack);
        }
        ledger.reserved += input + output;
        Ok(reservation(input + output, Some(output)))
    }

    /// Waits until the call fits, or until it never will.
    pub(super) async fn room_for(self: &Arc<Self>, input: u64, output: u64) -> Option<Reservation> {
        let _first_in_line = self.line.lock().await;
        loop {
            let freed = self.freed.notified();
            match self.reserve(input, output, None) {
                Err(Denial::HeldBack) => freed.await,
                verdict => return verdict.ok(),
            }
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.output_cap.is_some() {
            self.budget.ledger.lock().reserved -= self.tokens;
            self.budget.freed.notify_waiters();
        }
    }
}
