//! A session in memory: decide, commit, apply, then start the effects.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use ractor::ActorRef;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::worker::Function;
use super::{Activation, Exit, Hint, Message, Report};
use crate::catalog::SessionSetup;
use crate::machine::{AgentQuota, Decision, Effect, Environment, Inbox, Input, Machine, Record};
use crate::runtime::journal::{Sequel, Step};
use crate::runtime::lane::Slot;
use crate::runtime::ledger::Reservation;
use crate::runtime::model_call::{Release, Returned};
use crate::runtime::restore::Restored;
use crate::runtime::shared_budget::account_of;
use crate::runtime::{check_storable, encode, encode_post};
use crate::store::{Ack, Commit, Refusal, StoreError, Write};
use crate::types::time::ClockReading;
use crate::{Error, Spend, Status, Timestamp, Wait, WaitReason};

pub(in crate::runtime) struct Session {
    pub(super) activation: Arc<Activation>,
    pub(super) myself: ActorRef<Message>,
    pub(super) machine: Machine,
    pub(super) setup: Arc<SessionSetup>,
    pub(super) inbox: Inbox,
    /// The number of its last record.
    seq: u64,
    records_since_snapshot: u64,
    slot: Option<Slot>,
    is_in_queue: bool,
    pub(super) in_flight: usize,
    /// Cancels the calls in flight.
    pub(super) flight: CancellationToken,
    budget_claim: BudgetClaim,
    pub(super) last_key: Arc<Mutex<Option<String>>>,
    /// A worker's, while it runs.
    pub(super) function: Option<Function>,
    alarm: Option<Timestamp>,
    /// As of its last decision.
    clock: ClockReading,
    /// The observers of its latest commit, for whom those of the next wait.
    observing: Option<tokio::task::JoinHandle<()>>,
    /// Its last decision knew that the supervisor is stopping.
    is_stopping: bool,
}

/// Where a call stands that other calls held back.
#[derive(Default)]
enum BudgetClaim {
    #[default]
    None,
    InLine {
        _waiter: AbortOnDropHandle<()>,
    },
    /// Kept while it queues for a slot again, so that it does not lose its turn.
    Granted(Reservation),
}

impl Session {
    /// `None` if it has settled. Otherwise it comes with the input for its first step.
    pub(super) async fn load(
        activation: Arc<Activation>,
        myself: ActorRef<Message>,
    ) -> Result<Option<(Box<Self>, Input)>, Exit> {
        let Activation { runtime, tree, session: id, unload_cause, .. } = &*activation;
        // An activation that failed may have left its turn unfinished.
        runtime.end_quarantine(|suspect| suspect.session == *id);
        let Some(stored) = runtime.store.load(*id).await?.filter(|stored| !stored.row.status.is_settled())
        else {
            return Ok(None);
        };
        tree.open_accounts(runtime, &stored.row.spec).await?;
        let (restored, input) = match runtime.restore(stored).await {
            Ok(restored) => (restored, Input::Loaded(unload_cause.clone())),
            Err(StoreError::Unreadable(cause)) => match runtime.salvage(*id).await? {
                Some(salvaged) => (salvaged, Input::Unreadable(cause)),
                None => return Ok(None),
            },
            Err(error) => return Err(error.into()),
        };
        let Restored { machine, inbox, seq, records_since_snapshot } = restored;
        let session = Box::new(Self {
            setup: runtime.setup(machine.spec()).await?,
            observing: None,
            flight: activation.cancel.child_token(),
            activation,
            myself,
            machine,
            inbox,
            seq,
            records_since_snapshot,
            slot: None,
            is_in_queue: false,
            in_flight: 0,
            budget_claim: BudgetClaim::None,
            last_key: Arc::default(),
            function: None,
            alarm: None,
            clock: ClockReading::now(),
            is_stopping: false,
        });
        Ok(Some((session, input)))
    }

    pub(super) fn status(&self) -> Status {
        self.machine.status()
    }

    pub(super) fn is_done(&self) -> bool {
        self.status().is_settled() || (self.is_stopping && self.in_flight == 0)
    }

    /// Whether it could leave memory and lose nothing. One with attempts against it stays, so that a
    /// clean shutdown finds it and clears them.
    pub(super) fn is_at_rest(&self) -> bool {
        self.slot.is_none()
            && self.in_flight == 0
            && matches!(self.budget_claim, BudgetClaim::None)
            && self.machine.progress().attempts == 0
    }

    pub(super) async fn take_hint(&mut self, hint: Hint) -> Result<(), Exit> {
        match hint {
            // The alarm may have rung and the clock been set back since, so it is set anew.
            Hint::Wake => self.alarm = None,
            Hint::Mail(id, _) if id <= self.inbox.seen => {}
            Hint::Mail(id, mail) if id == self.inbox.seen + 1 => self.inbox.push(id, mail),
            Hint::Mail(..) | Hint::CheckInbox => self.read_inbox().await?,
            Hint::Slot(slot) => self.take_slot(slot),
        }
        Ok(())
    }

    fn take_slot(&mut self, slot: Slot) {
        self.slot = Some(slot);
        self.is_in_queue = false;
        if let Some(suspicion) = self.machine.suspicion()
            && self.status() != Status::Running
        {
            let runtime = &self.activation.runtime;
            runtime.quarantine.request_turn(runtime.ticket(self.machine.spec()), suspicion);
        }
    }

    pub(super) async fn take_report(&mut self, report: Report) -> Result<(), Exit> {
        match report {
            Report::Model(returned) => {
                self.in_flight -= 1;
                let Returned { outcome, reservations, release } = *returned;
                let (effects, _) = self.decide_and_commit(&Input::Model(outcome)).await?;
                drop(reservations);
                release.into_iter().for_each(|release| self.stand_in_line(release));
                self.act(effects);
                Ok(())
            }
            Report::Panicked(cause) => Err(Exit::Panicked(cause)),
            Report::Landed(input) => {
                (self.in_flight, self.function) = (self.in_flight - 1, None);
                self.step(&input).await
            }
            Report::Interim(interim, done) => {
                self.step(&interim.0).await?;
                drop((interim, done));
                Ok(())
            }
            Report::Briefed(briefed) => {
                (self.in_flight, self.setup) = (self.in_flight - 1, briefed.setup);
                self.step(&Input::TaskGuarded(Ok(briefed.briefing))).await
            }
            Report::Desk(desk, request) => self.take_request(&desk, request).await,
            Report::Released(reservation) => {
                self.budget_claim =
                    reservation.map(|granted| BudgetClaim::Granted(*granted)).unwrap_or_default();
                self.step(&Input::Released).await
            }
        }
    }

    pub(super) async fn step(&mut self, input: &Input) -> Result<(), Exit> {
        self.step_for_verdicts(input).await.map(drop)
    }

    pub(super) async fn step_for_verdicts(&mut self, input: &Input) -> Result<Vec<Result<(), Error>>, Exit> {
        let (effects, verdicts) = self.decide_and_commit(input).await?;
        self.act(effects);
        Ok(verdicts)
    }

    pub(super) async fn read_inbox(&mut self) -> Result<(), Exit> {
        let Activation { runtime, session: id, .. } = &*self.activation;
        Ok(self.inbox.read(*id, &runtime.store.inbox(*id, self.inbox.seen).await?)?)
    }

    /// If mail wins the race to the store, the same input is decided again with that mail in view.
    async fn decide_and_commit(
        &mut self,
        input: &Input,
    ) -> Result<(Vec<Effect>, Vec<Result<(), Error>>), Exit> {
        let (activation, spec) = (Arc::clone(&self.activation), Arc::clone(self.machine.spec()));
        let Activation { runtime, tree, .. } = &*activation;
        loop {
            let set_back = self.clock.set_back_since();
            let clock = ClockReading::now();
            let now = Timestamp::now();
            self.is_stopping = runtime.is_stopping() || (runtime.is_draining() && self.in_flight == 0);
            // In a block, so that the decision, which is large, is not held while the commit is awaited.
            let (sequel, births, prepared) = {
                let (mut decision, births) = tree
                    .ledger
                    .decide(&spec, |quota| self.machine.decide(input, self.situation(now, set_back, quota)));
                let sequel =
                    (std::mem::take(&mut decision.effects), std::mem::take(&mut decision.spawn_results));
                (sequel, births, self.prepare(decision, now)?)
            };
            match self.commit(prepared).await? {
                // The process may have been frozen since the commit, and the tree be another's by now.
                Ok(()) if runtime.store.has_lapsed() => {
                    runtime.disown(tree);
                    return Err(Exit::Reload);
                }
                Ok(()) => {
                    births.keep();
                    self.clock = clock;
                    self.set_alarm(self.machine.next_timer(now));
                    return Ok(sequel);
                }
                Err(Refusal::Unread) => self.read_inbox().await?,
                Err(refusal) => {
                    if refusal == Refusal::Fenced {
                        runtime.disown(tree);
                    }
                    return Err(Exit::Reload);
                }
            }
        }
    }

    fn situation(
        &self,
        now: Timestamp,
        clock_set_back: Option<Duration>,
        quota: AgentQuota,
    ) -> Environment<'_> {
        let Activation { runtime, session, .. } = &*self.activation;
        Environment {
            now,
            clock_set_back,
            inbox: &self.inbox,
            catalog: &runtime.catalog,
            setup: &self.setup,
            has_slot: self.slot.is_some(),
            is_quarantined: self.machine.suspicion().is_some() && runtime.quarantine.holds(*session),
            busy: self.in_flight > 0,
            stopping: self.is_stopping,
            is_parked: self.function.as_ref().is_some_and(|function| function.is_parked),
            quota,
        }
    }

    /// `None` if there is nothing to store.
    fn prepare(&self, decision: Decision, at: Timestamp) -> Result<Option<(Box<Commit>, Step)>, Error> {
        if decision.records.is_empty() {
            return Ok(None);
        }
        decision.children.iter().chain(&decision.spec).try_for_each(check_storable)?;
        check_storable(&decision.progress)?;
        let Activation { tree, session, .. } = &*self.activation;
        let records: Arc<[Record]> = decision.records.into();
        let (spec, agents) =
            (Arc::clone(self.machine.spec()), u32::try_from(decision.children.len()).unwrap_or(u32::MAX));
        let charge = Spend { agents, ..decision.progress.charged() - self.machine.progress().charged() };
        let accounts = spec
            .subtree_accounts()
            .map(|top| top.to_string())
            .chain(spec.shared_budget.as_deref().map(account_of));
        let is_due =
            decision.status != Status::Ended && self.machine.wants_snapshot(self.records_since_snapshot);
        let commit = Commit {
            session: *session,
            fence: tree.fence,
            after: self.seq,
            seen: self.inbox.seen,
            at,
            records: encode(&records)?,
            count: records.len() as u64,
            consumed: decision.consumed,
            posts: decision.mail.iter().map(|(to, mail)| encode_post(*to, mail)).collect::<Result<_, _>>()?,
            children: decision.children,
            status: decision.status,
            progress: decision.progress,
            charge,
            accounts: accounts.filter(|_| charge != Spend::default()).collect(),
            releases_hold: spec.shared_budget.is_some() && records.iter().any(Record::closes_call),
            deletes: decision.deletes,
            closes: decision.closes,
            spec: decision.spec,
            snapshot: is_due.then(|| self.machine.snapshot()).flatten(),
        };
        let mail = decision.mail.into_iter().map(|(_, mail)| mail).collect();
        Ok(Some((Box::new(commit), Step { tree: Arc::clone(tree), records, mail, spec })))
    }

    async fn commit(&mut self, prepared: Option<(Box<Commit>, Step)>) -> Result<Result<(), Refusal>, Exit> {
        let Some((commit, step)) = prepared else { return Ok(Ok(())) };
        let Activation { runtime, tree, session, has_committed, .. } = &*self.activation;
        if let Some(term) = step.records.iter().filter_map(Record::ends_term).max() {
            tree.leases.revoke(*session, term).await;
        }
        let (records, consumed) = (Arc::clone(&step.records), commit.consumed.clone());
        let (at, has_snapshot, is_first) = (commit.at, commit.snapshot.is_some(), self.seq == 0);
        self.seq = match runtime.submit(Write::Commit(commit), Sequel::Step(step)).await? {
            Ok(Ack::Committed { seq, .. }) => seq,
            Ok(_) => return Err(runtime.why_stopped().into()),
            Err(refusal) => return Ok(Err(refusal)),
        };
        has_committed.store(true, Ordering::Relaxed);
        if runtime.catalog.hooks.has_observers() {
            runtime.observe(&self.machine, &records, is_first, &mut self.observing);
        }
        records.iter().for_each(|record| self.machine.apply(record, at));
        if records.iter().any(|record| matches!(record, Record::Reconfigured(_))) {
            self.setup = Box::pin(runtime.setup(self.machine.spec())).await?;
        }
        consumed.into_iter().for_each(|id| self.inbox.remove(id));
        self.records_since_snapshot =
            records.len() as u64 + if has_snapshot { 0 } else { self.records_since_snapshot };
        Ok(Ok(()))
    }

    fn set_alarm(&mut self, at: Option<Timestamp>) {
        // An earlier activation may have left one, so a session that settles always clears it.
        if self.alarm != at || self.status().is_settled() {
            self.alarm = at;
            self.activation.tree.set_alarm(&self.activation.runtime, self.activation.session, at);
        }
    }

    /// Starts the effects, and holds or lets go of the slot and the budget as the new state says.
    fn act(&mut self, effects: Vec<Effect>) {
        if self.in_flight == 0 && self.flight.is_cancelled() {
            self.flight = self.activation.cancel.child_token();
        }
        effects.into_iter().for_each(|effect| self.start(effect));

        let Activation { runtime, session: id, .. } = &*self.activation;
        let (status, progress) = (self.status(), self.machine.progress());
        let is_still_held = match self.budget_claim {
            BudgetClaim::InLine { .. } => progress.waiting.is_some_and(Wait::is_on_other_calls),
            BudgetClaim::Granted(_) | BudgetClaim::None => status == Status::Queued,
        };
        if !is_still_held {
            self.budget_claim = BudgetClaim::None;
        }
        let needs_turn = matches!(status, Status::Queued | Status::Running)
            || progress.waiting.is_some_and(|wait| wait.reason == WaitReason::Quarantine);
        if !needs_turn || self.machine.suspicion().is_none() {
            runtime.end_quarantine(|suspect| suspect.session == *id);
        }
        if status != Status::Running {
            self.slot = None;
        } else if let Some(function) = &mut self.function {
            function.resume();
        }
        if status == Status::Queued && !self.is_in_queue && !self.is_stopping {
            self.is_in_queue = true;
            runtime.request_slot(self.machine.spec());
        }
    }

    /// What it had reserved while it queued.
    pub(super) fn take_reservation(&mut self) -> Option<Reservation> {
        if let BudgetClaim::Granted(reservation) = std::mem::take(&mut self.budget_claim) {
            Some(reservation)
        } else {
            None
        }
    }

    fn stand_in_line(&mut self, release: Release) {
        let myself = self.myself.clone();
        let waiter = tokio::spawn(
            release
                .map(move |freed| drop(myself.cast(Message::Report(Report::Released(freed.map(Box::new)))))),
        );
        self.budget_claim = BudgetClaim::InLine { _waiter: AbortOnDropHandle::new(waiter) };
    }
}
