//! What a model call sets aside before it is sent.

use std::sync::Arc;

use super::POLL_INTERVAL;
use super::journal::Sequel;
use super::ledger::{Denial, Reservation, Want};
use super::model_call::{Caller, Held};
use super::shared_budget::account_of;
use crate::WaitReason;
use crate::machine::NotSent;
use crate::store::{Account, Hold, Refusal, StoreError, Write};
use crate::types::outcome::SHARED;

impl Caller {
    /// Reserves of every budget that the session is under. `held` is what it had reserved while it queued.
    pub(super) async fn reserve(&self, want: Want, held: Option<Reservation>) -> Result<Reservation, Held> {
        let Some(name) = &self.spec.shared_budget else { return self.reserve_in_tree(want, held) };
        let stored = self.runtime.shared_budget(name).await.map_err(|error| {
            if let StoreError::Unreadable(cause) = error {
                return NotSent::OverBudget(cause).into();
            }
            self.runtime.note_read_failure(error);
            Held::until(WaitReason::Budget, async {
                tokio::time::sleep(POLL_INTERVAL).await;
                None
            })
        })?;
        let Some((budget, account)) = stored.filter(|(budget, _)| budget.limits_calls()) else {
            return self.reserve_in_tree(want, held);
        };
        let want = want.within(budget, account.spent, SHARED).map_err(NotSent::OverBudget)?;
        let mut reservation = self.reserve_in_tree(want, held)?;
        let output = *reservation.output_cap.get_or_insert(want.output);
        let amount = Want { output, ..want }.quote().spend();
        let hold =
            Hold { account: account_of(name), session: self.spec.id, fence: self.tree.fence, amount, budget };
        match self.runtime.submit(Write::Hold(hold), Sequel::None).await.map_err(|_| NotSent::Cancelled)? {
            Ok(_) => return Ok(reservation),
            Err(Refusal::OverBudget) => {}
            Err(_) => {
                self.runtime.disown(&self.tree);
                return Err(NotSent::Cancelled.into());
            }
        }
        let (runtime, name) = (Arc::clone(&self.runtime), name.clone());
        Err(Held::until(WaitReason::Budget, async move {
            loop {
                tokio::time::sleep(POLL_INTERVAL).await;
                let Ok(Some((budget, Account { spent, held }))) = runtime.shared_budget(&name).await else {
                    return None;
                };
                let wanted = Want { output, ..want }.within(budget, spent, "");
                if wanted.map_or(true, |want| budget.covers(spent + held + want.quote().spend())) {
                    return None;
                }
            }
        }))
    }

    fn reserve_in_tree(&self, want: Want, held: Option<Reservation>) -> Result<Reservation, Held> {
        self.tree.ledger.reserve(&self.spec, want, held).map_err(|denial| match denial {
            Denial::Exhausted(message) => NotSent::OverBudget(message).into(),
            Denial::HeldBack => {
                let (ledger, spec) = (Arc::clone(&self.tree.ledger), Arc::clone(&self.spec));
                Held::until(WaitReason::Budget, async move { ledger.room_for(&spec, want).await })
            }
        })
    }
}
