//! What a tree and its subtrees have spent. Each call reserves before it starts, so parallel calls cannot
//! overshoot together.

use std::collections::HashMap;
use std::iter::once;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::machine::{AgentQuota, Decision};
use crate::store::Commit;
use crate::types::budget::{CallEstimate, NO_PRICE};
use crate::{Budget, Limits, Price, SessionId, Spec, Spend};

pub(super) struct Ledger {
    tree: SessionId,
    /// What the supervisor allows any tree, besides the root's own budget.
    limits: Budget,
    /// By their top sessions. A subtree's is here while any session in it is at work.
    accounts: Mutex<HashMap<SessionId, Account>>,
    freed: Notify,
    /// Held-back calls stand in line, so that one release wakes one of them.
    line: tokio::sync::Mutex<()>,
}

struct Account {
    budget: Budget,
    spent: Spend,
    reserved: Spend,
}

/// What a call would use, if it could have all that it wants.
#[derive(Clone, Copy)]
pub(super) struct Want {
    pub(super) input: u64,
    pub(super) output: u64,
    pub(super) price: Option<Price>,
}

/// What is set aside for one call. Drop it only after what the call cost has been charged.
pub(super) struct Reservation {
    ledger: Arc<Ledger>,
    accounts: Vec<SessionId>,
    amount: Spend,
    pub(super) output_cap: Option<u64>,
}

pub(super) enum Denial {
    HeldBack,
    Exhausted(String),
}

/// Children that are counted against `max_agents` while their commit is under way, so that two
/// parents cannot both take the last place. They are given back unless it succeeds.
pub(super) struct Births<'a> {
    ledger: &'a Ledger,
    spec: &'a Spec,
    count: u32,
}

impl Want {
    /// The most that this budget allows it, or why it allows nothing.
    pub(super) fn within(self, budget: Budget, spent: Spend, whose: &str) -> Result<Self, String> {
        if budget.max_cost.is_some() && self.price.is_none() {
            return Err(format!("its model cannot be called: {NO_PRICE}"));
        }
        Ok(Self { output: budget.trim(spent, self.quote(), whose)?.output, ..self })
    }

    pub(super) fn quote(self) -> CallEstimate {
        CallEstimate { input: self.input, output: self.output, price: self.price.unwrap_or_default() }
    }
}

impl Ledger {
    pub(super) fn new(tree: SessionId, limits: &Limits, budget: Budget, spent: Spend) -> Self {
        let (limits, accounts) = (limits.budget.max_agents(limits.max_agents), Mutex::default());
        let ledger =
            Self { tree, limits, accounts, freed: Notify::new(), line: tokio::sync::Mutex::default() };
        ledger.open(tree, budget, spent);
        ledger
    }

    pub(super) fn is_open(&self, top: SessionId) -> bool {
        self.accounts.lock().contains_key(&top)
    }

    /// Every session opens its accounts before it commits, so the first to do so has read all that was spent.
    pub(super) fn open(&self, top: SessionId, budget: Budget, spent: Spend) {
        self.accounts.lock().entry(top).or_insert(Account { budget, spent, reserved: Spend::default() });
    }

    pub(super) fn charge(&self, spec: &Spec, commit: &Commit) {
        let mut accounts = self.accounts.lock();
        if let Some(spec) =
            commit.spec.as_ref().filter(|spec| spec.parent.is_none() || !crate::is_default(&spec.budget))
        {
            let fresh = Account { budget: spec.budget, spent: Spend::default(), reserved: Spend::default() };
            accounts.entry(spec.id).or_insert(fresh).budget = spec.budget;
        }
        // The agents were counted when they were decided.
        let amount = Spend { agents: 0, ..commit.charge };
        self.each(&mut accounts, spec.subtree_accounts(), |account| account.spent += amount);
        if commit.status.is_settled() && spec.parent.is_some() {
            accounts.remove(&spec.id);
        }
    }

    fn each(
        &self,
        accounts: &mut HashMap<SessionId, Account>,
        subtrees: impl Iterator<Item = SessionId>,
        change: impl Fn(&mut Account),
    ) {
        for top in once(self.tree).chain(subtrees) {
            accounts.get_mut(&top).into_iter().for_each(&change);
        }
    }

    /// Every limit on this session, with the account that it applies to and whether that is the whole tree's.
    fn limits<'a>(
        &self,
        accounts: &'a HashMap<SessionId, Account>,
        spec: &Spec,
    ) -> impl Iterator<Item = (Budget, &'a Account, bool)> {
        let own = once(self.tree)
            .chain(spec.subtree_accounts())
            .filter_map(|top| Some((accounts.get(&top)?, top == self.tree)));
        let general = accounts.get(&self.tree).map(|account| (self.limits, account, true));
        general.into_iter().chain(own.map(|(account, is_tree)| (account.budget, account, is_tree)))
    }

    /// Decides with the counts of agents held still.
    pub(super) fn decide<'a>(
        &'a self,
        spec: &'a Spec,
        decide: impl FnOnce(AgentQuota) -> Decision,
    ) -> (Decision, Births<'a>) {
        let mut accounts = self.accounts.lock();
        let started = accounts.get(&self.tree).map_or(0, |tree| tree.spent.agents);
        let rooms = self.limits(&accounts, spec).filter_map(|(budget, account, is_tree_limit)| {
            let limit = budget.max_agents?;
            Some(AgentQuota {
                started,
                room: limit.saturating_sub(account.spent.agents),
                limit,
                is_tree_limit,
            })
        });
        let none = AgentQuota { started, room: 0, limit: 0, is_tree_limit: true };
        let decision = decide(rooms.min_by_key(|quota| quota.room).unwrap_or(none));
        let count = u32::try_from(decision.children.len()).unwrap_or(u32::MAX);
        self.each(&mut accounts, spec.subtree_accounts(), |account| account.spent.agents += count);
        (decision, Births { ledger: self, spec, count })
    }

    /// Reserves the input, and as much of the output as is left. What `held` had set aside is this call's to use.
    pub(super) fn reserve(
        self: &Arc<Self>,
        spec: &Spec,
        mut want: Want,
        mut held: Option<Reservation>,
    ) -> Result<Reservation, Denial> {
        let mut accounts = self.accounts.lock();
        held.iter_mut().for_each(|held| held.give_back(&mut accounts));
        let mut reservation = Reservation {
            ledger: Arc::clone(self),
            accounts: Vec::new(),
            amount: Spend::default(),
            output_cap: None,
        };
        let limits: Vec<_> =
            self.limits(&accounts, spec).filter(|(budget, ..)| budget.limits_calls()).collect();
        if limits.is_empty() {
            return Ok(reservation);
        }
        for (budget, account, is_tree) in &limits {
            let whose = if *is_tree { "the tree's" } else { "its subtree's" };
            want = want.within(*budget, account.spent, whose).map_err(Denial::Exhausted)?;
        }
        let amount = want.quote().spend();
        if !limits.iter().all(|(budget, account, _)| budget.covers(account.spent + account.reserved + amount))
        {
            return Err(Denial::HeldBack);
        }
        self.each(&mut accounts, spec.subtree_accounts(), |account| account.reserved += amount);
        (reservation.accounts, reservation.amount, reservation.output_cap) =
            (spec.subtree_accounts().collect(), amount, Some(want.output));
        Ok(reservation)
    }

    /// Waits until the call fits, or until it never will.
    pub(super) async fn room_for(self: &Arc<Self>, spec: &Spec, want: Want) -> Option<Reservation> {
        let _first_in_line = self.line.lock().await;
        loop {
            let freed = self.freed.notified();
            match self.reserve(spec, want, None) {
                Err(Denial::HeldBack) => freed.await,
                verdict => return verdict.ok(),
            }
        }
    }
}

impl Reservation {
    fn give_back(&mut self, accounts: &mut HashMap<SessionId, Account>) {
        let amount = std::mem::take(&mut self.amount);
        self.ledger.each(accounts, self.accounts.iter().copied(), |account| {
            account.reserved = account.reserved - amount
        });
        self.ledger.freed.notify_waiters();
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.amount != Spend::default() {
            let ledger = Arc::clone(&self.ledger);
            self.give_back(&mut ledger.accounts.lock());
        }
    }
}

impl Births<'_> {
    pub(super) fn keep(mut self) {
        self.count = 0;
    }
}

impl Drop for Births<'_> {
    fn drop(&mut self) {
        if self.count > 0 {
            let accounts = &mut self.ledger.accounts.lock();
            self.ledger
                .each(accounts, self.spec.subtree_accounts(), |account| account.spent.agents -= self.count);
        }
    }
}
