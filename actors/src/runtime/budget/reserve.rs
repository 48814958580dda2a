//! Reserves for one model call from every budget that its session is under: its tree's, and a shared one.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::ledger::{Denial, Ledger, Reservation};
use super::request::ReservationRequest;
use super::shared::{SharedBudgets, account_name};
use crate::Spec;
use crate::runtime::retrying_store::POLL_INTERVAL;
use crate::runtime::services::lanes::Lanes;
use crate::store::{Account, Hold, Refusal, StoreError, Write};
use crate::types::budget::{BudgetError, BudgetScope};

/// Other processes may be about to use a shared budget, and cannot be counted. So a call assumes twice as many calls
/// as its own process is ready to make, and at least this many.
const MIN_SHARED_PARTS: u64 = 8;

/// Resolves when a blocked call is worth trying again, perhaps with a reservation for it.
pub(crate) type RetrySignal = BoxFuture<'static, Option<Reservation>>;

pub(crate) enum ReserveError {
    Exhausted(BudgetError),
    /// Other calls have reserved what is left, or the store cannot be read just now.
    Blocked(RetrySignal),
    /// Another process owns the tree now.
    Fenced,
    /// The Journal has stopped.
    Interrupted,
}

/// The budgets that one session is under.
pub(crate) struct SessionBudgets {
    pub(crate) spec: Arc<Spec>,
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) shared: Arc<SharedBudgets>,
    pub(crate) lanes: Arc<Lanes>,
    pub(crate) fence: u64,
}

impl SessionBudgets {
    /// `held` is what the session had reserved while it queued for a slot.
    pub(crate) async fn reserve(
        &self,
        request: ReservationRequest,
        held: Option<Reservation>,
    ) -> Result<Reservation, ReserveError> {
        let Some(name) = &self.spec.shared_budget else { return self.reserve_in_tree(request, held) };
        let (budget, account) = match self.shared.get(name).await {
            Ok(Some((budget, account))) if budget.limits_calls() => (budget, account),
            Ok(_) => return self.reserve_in_tree(request, held),
            Err(StoreError::Unreadable(cause)) => {
                return Err(ReserveError::Exhausted(BudgetError::Unreadable(cause)));
            }
            Err(error) => {
                self.shared.store.report_read_failure(error);
                let retry = async {
                    tokio::time::sleep(POLL_INTERVAL).await;
                    None
                };
                return Err(ReserveError::Blocked(retry.boxed()));
            }
        };
        let parts = (2 * self.lanes.wanted_slots()).max(MIN_SHARED_PARTS);
        let mut request = request
            .within(budget, account.spent, BudgetScope::Shared)
            .map_err(ReserveError::Exhausted)?
            .share(budget, account.spent + account.held, parts);
        let mut reservation = self.reserve_in_tree(request, held)?;
        request.output = *reservation.output_cap.get_or_insert(request.output);
        let amount = request.estimate().spend();
        let hold =
            Hold { account: account_name(name), session: self.spec.id, fence: self.fence, amount, budget };
        match self.shared.journal.submit(Write::Hold(hold)).await {
            Ok(Ok(_)) => Ok(reservation),
            Ok(Err(Refusal::OverBudget)) => {
                let retry = wait_for_shared(Arc::clone(&self.shared), name.clone(), request.least());
                Err(ReserveError::Blocked(retry.map(|()| None).boxed()))
            }
            Ok(Err(_)) => Err(ReserveError::Fenced),
            Err(_) => Err(ReserveError::Interrupted),
        }
    }

    fn reserve_in_tree(
        &self,
        request: ReservationRequest,
        held: Option<Reservation>,
    ) -> Result<Reservation, ReserveError> {
        let slots = self.lanes.slots();
        self.ledger.reserve(&self.spec, request, slots, held).map_err(|denial| match denial {
            Denial::Exhausted(reason) => ReserveError::Exhausted(reason),
            Denial::Blocked => {
                let ledger = Arc::clone(&self.ledger);
                let spec = Arc::clone(&self.spec);
                ReserveError::Blocked(
                    async move { ledger.reserve_when_free(&spec, request, slots).await }.boxed(),
                )
            }
        })
    }
}

/// Polls until the request fits the shared budget, or until another try would fail for some other reason.
async fn wait_for_shared(shared: Arc<SharedBudgets>, name: String, request: ReservationRequest) {
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let Ok(Some((budget, Account { spent, held }))) = shared.get(&name).await else { return };
        let Ok(request) = request.within(budget, spent, BudgetScope::Shared) else { return };
        if budget.covers(spent + held + request.estimate().spend()) {
            return;
        }
    }
}
