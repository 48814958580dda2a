//! Carries out what a worker's function asks about its children.

use std::sync::Arc;

use super::Session;
use crate::machine::{Input, Mail, TaskConfig, WorkerInput};
use crate::runtime::actors::session::activation::SessionError;
use crate::runtime::actors::session::spawn_queue::{SpawnWork, WaitingSpawn};
use crate::{Error, SessionId};

impl Session {
    /// Carries out the queued spawns, as far as `max_children` allows.
    pub(in crate::runtime::actors::session) async fn take_spawns(&mut self) -> Result<(), SessionError> {
        let runtime = Arc::clone(&self.activation.runtime);
        while !self.calls.is_cancelled()
            && let Some(worker) = &mut self.calls.worker
        {
            let room = match runtime.catalog.limits.max_children {
                // There will never be room, so one spawn goes through for the machine to refuse.
                0 => 1,
                _ => self.machine.free_child_slots(&self.inbox, &runtime.catalog),
            };
            match worker.spawns.next(room) {
                Some(SpawnWork::Create(spawns)) => self.create_children(spawns).await?,
                Some(SpawnWork::Retry(spawn)) => self.retry_child(*spawn).await?,
                None if worker.spawns.has_requests() => {
                    let round = self.machine.progress().restarts;
                    let found = worker.spawns.take_requests(&runtime.store, round).await?;
                    self.claim_children(found).await?;
                }
                None => {
                    worker.spawns.pause(!self.calls.unclaimed.is_empty());
                    break;
                }
            }
        }
        Ok(())
    }

    /// Takes note that this run of the function has a use for these children.
    pub(super) async fn claim_children(&mut self, mut children: Vec<SessionId>) -> Result<(), SessionError> {
        for child in &children {
            self.calls.unclaimed.remove(child);
        }
        children.retain(|child| self.machine.is_new_claim(*child, &self.inbox));
        if children.is_empty() {
            return Ok(());
        }
        self.step(&Input::Worker(WorkerInput::Claim(children))).await
    }

    async fn create_children(&mut self, spawns: Vec<WaitingSpawn>) -> Result<(), SessionError> {
        let children = spawns.iter().map(|spawn| spawn.child.clone()).collect();
        let committed = self.decide_and_commit(&Input::Worker(WorkerInput::Spawn(children))).await?;
        self.act(committed.effects);
        let mut spawns = spawns.into_iter();
        for (result, spawn) in committed.spawn_results.into_iter().zip(&mut spawns) {
            spawn.answer(result);
        }
        // A child that was reopened meanwhile has taken the room of those that are left.
        if let Some(worker) = &mut self.calls.worker {
            spawns.rev().for_each(|spawn| worker.spawns.put_back(spawn));
        }
        Ok(())
    }

    async fn retry_child(&mut self, mut spawn: WaitingSpawn) -> Result<(), SessionError> {
        let child = &mut spawn.child.spec;
        let id = child.id;
        child.round = self.machine.progress().restarts;
        let mail = Mail::Retry { text: None, config: TaskConfig::of(child) };
        match self.activation.runtime.mail.send_unchecked(child, mail, None).await {
            Ok(_) | Err(Error::Unfinished { .. }) => spawn.answer(Ok(())),
            // The function is about to be stopped, and gets no answer.
            Err(Error::TooLate { .. } | Error::ShutDown) => {}
            Err(error) => spawn.answer(Err(error)),
        }
        self.read_inbox().await?;
        self.step(&Input::Changed).await?;
        self.claim_children(vec![id]).await
    }
}
