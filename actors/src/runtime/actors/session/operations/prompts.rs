//! Shows a function's questions and its requests for approval, one of each at a time.
//!
//! One that is shown stays open across runs, so that an answer on its way is not lost to a restart or a deploy.

use std::collections::BTreeMap;

use super::plan::Plan;
use crate::machine::{OperationChange, OperationEnd};
use crate::runtime::calls::worker::exchange::{Ticket, WaitTarget};
use crate::types::operation::OperationId;
use crate::{OperationKind, WaitReason};

#[derive(Default)]
pub(super) struct Prompts {
    waiting: BTreeMap<Ticket, Prompt>,
    /// Those that are shown although their calls are gone. They are withdrawn once the function rests, so that a loop
    /// may drop one and ask it again.
    abandoned: Vec<OperationId>,
}

struct Prompt {
    id: OperationId,
    target: WaitTarget,
    /// Whether no earlier call has made it. Otherwise this may be a replay, which is about to drop it again.
    is_new: bool,
}

impl Prompts {
    /// Returns its outcome, if that was recorded before the order `before`.
    pub(super) fn begin(
        &mut self,
        ticket: Ticket,
        id: OperationId,
        target: WaitTarget,
        before: u64,
        plan: &mut Plan<'_>,
    ) -> Option<OperationEnd> {
        let recorded = plan.find(&id);
        if recorded.is_none() {
            plan.start(id.clone(), None);
        }
        self.abandoned.retain(|other| *other != id);
        self.waiting.insert(ticket, Prompt { id, target, is_new: recorded.is_none() });
        recorded?.end.filter(|end| end.order < before)
    }

    pub(super) fn remove(&mut self, ticket: Ticket) {
        self.waiting.remove(&ticket);
    }

    /// The calls whose answers have been recorded.
    pub(super) fn answered(&self, plan: &Plan<'_>) -> Vec<(Ticket, OperationEnd)> {
        let answer = |(ticket, prompt): (&Ticket, &Prompt)| Some((*ticket, plan.find(&prompt.id)?.end?));
        self.waiting.iter().filter_map(answer).collect()
    }

    pub(super) fn abandon(&mut self, id: &OperationId, plan: &Plan<'_>) {
        if shown(id.kind, plan).as_ref() == Some(id) {
            self.abandon_unclaimed(vec![id.clone()]);
        }
    }

    pub(super) fn abandon_unclaimed(&mut self, shown: Vec<OperationId>) {
        for id in shown {
            if !self.is_awaited(&id) && !self.abandoned.contains(&id) {
                self.abandoned.push(id);
            }
        }
    }

    /// Closes it now, if it is shown and no call waits for it.
    pub(super) fn withdraw(&self, id: &OperationId, plan: &mut Plan<'_>) {
        if shown(id.kind, plan).as_ref() == Some(id) && !self.is_awaited(id) {
            plan.changes.push(OperationChange::Withdraw(id.clone()));
        }
    }

    pub(super) fn show_next(&mut self, is_parked: bool, plan: &mut Plan<'_>) {
        if is_parked {
            for id in std::mem::take(&mut self.abandoned) {
                self.withdraw(&id, plan);
            }
        }
        for kind in [OperationKind::Ask, OperationKind::Approval] {
            let Some(next) = self.waiting.values().find(|prompt| prompt.id.kind == kind) else { continue };
            let current = shown(kind, plan);
            if current.as_ref().is_some_and(|id| self.is_awaited(id)) || !(next.is_new || is_parked) {
                continue;
            }
            plan.changes.extend(current.map(OperationChange::Withdraw));
            plan.changes.extend(match &next.target {
                WaitTarget::Answer(question) => Some(OperationChange::Ask(next.id.clone(), question.clone())),
                WaitTarget::Approval(asked) => {
                    Some(OperationChange::AskApproval(next.id.clone(), asked.clone()))
                }
                _ => None,
            });
        }
    }

    pub(super) fn reason(&self) -> Option<WaitReason> {
        if self.waiting.values().any(|prompt| prompt.id.kind == OperationKind::Approval) {
            Some(WaitReason::Approval)
        } else {
            (!self.waiting.is_empty()).then_some(WaitReason::Answer)
        }
    }

    fn is_awaited(&self, id: &OperationId) -> bool {
        self.waiting.values().any(|prompt| prompt.id == *id)
    }
}

/// The open question or request of this kind, unless the plan withdraws it.
fn shown(kind: OperationKind, plan: &Plan<'_>) -> Option<OperationId> {
    let id = plan.machine.open_prompts().find(|id| id.kind == kind)?;
    let withdraws =
        |change: &OperationChange| matches!(change, OperationChange::Withdraw(other) if other == id);
    (!plan.changes.iter().any(withdraws)).then(|| id.clone())
}
