use std::collections::{HashSet, VecDeque};
use std::fmt;
use std::sync::Arc;

use crate::machine::Record;
use crate::runtime::{Published, Subscription, Vigil};
use crate::store::{Entry, Scope};
use crate::{Error, Event, EventKind, Handle, SessionId, Timestamp};

/// The entries read from the log at a time.
const PAGE: usize = 64;

/// The events of a session and its descendants, from [`Handle::events`].
///
/// Stored events come exactly once and in order, however slowly they are read: a reader that falls
/// behind catches up from the log, and misses only deltas and updates. No agent ever waits for it.
pub struct Events {
    handle: Handle,
    live: Subscription<Arc<Published>>,
    ready: VecDeque<Event>,
    /// Read from the log, and decoded one at a time, since one may hold thousands of events.
    page: VecDeque<Entry>,
    /// The last stored event that has been taken in.
    cursor: u64,
    /// The last one that came from the log. Deltas from before it are stale.
    read_to: u64,
    source: Source,
    /// The sessions to show, where that is not the whole tree. Read on first use.
    subtree: Option<HashSet<SessionId>>,
    has_stopped: bool,
    vigil: Vigil,
}

#[derive(Clone, Copy)]
enum Source {
    /// The log, up to this event. What comes later is in the channel.
    Log(u64),
    Channel,
    Exhausted,
}

impl Events {
    pub(super) fn new(handle: Handle, after: u64) -> Self {
        let live = handle.runtime().events.subscribe(handle.spec.tree);
        let (ready, source) = (VecDeque::new(), Source::Log(published(&handle)));
        Self {
            handle,
            live,
            ready,
            page: VecDeque::new(),
            cursor: after,
            read_to: after,
            source,
            subtree: None,
            has_stopped: false,
            vigil: Vigil::default(),
        }
    }

    /// Leaves out deltas and updates, which then cost nothing.
    pub fn stored_only(mut self) -> Self {
        self.live = self.handle.runtime().stored_events.subscribe(self.handle.spec.tree);
        self.source = Source::Log(published(&self.handle));
        self
    }

    /// The next event, or `None` once the session has ended, is idle or has been deleted. If the supervisor stops
    /// first, the error says why. Cancelling this future loses nothing.
    pub async fn next(&mut self) -> Result<Option<Event>, Error> {
        if self.subtree.is_none() && self.handle.spec.parent.is_some() {
            let descendants = self.handle.descendants().await?.into_iter().map(|row| row.spec.id);
            self.subtree = Some(descendants.chain([self.handle.id()]).collect());
        }
        loop {
            if let Some(event) = self.ready.pop_front() {
                return Ok(Some(event));
            }
            if let Some(entry) = self.page.pop_front() {
                self.take_commit(&Record::decode(&entry)?, entry.session, entry.seq, entry.at);
                self.read_to = self.cursor;
                continue;
            }
            match self.source {
                Source::Log(until) => self.read_log(until).await?,
                Source::Channel if self.has_stopped => return Err(self.handle.runtime().why_stopped()),
                Source::Channel => self.listen().await,
                Source::Exhausted => return Ok(None),
            }
        }
    }

    async fn read_log(&mut self, until: u64) -> Result<(), Error> {
        let (runtime, tree) = (self.handle.runtime(), self.handle.spec.tree);
        // A session settles after its descendants, so its last event is the last of interest.
        let row = match self.handle.row().await {
            Err(Error::UnknownTarget { .. }) => {
                self.source = Source::Exhausted;
                return Ok(());
            }
            row => row?,
        };
        let last = row.status.is_settled().then_some(row.seq);
        let until = last.map_or(until, |last| last.min(until));
        if self.cursor < until {
            let page = runtime.store.log(Scope::Tree(tree), self.cursor, PAGE).await?;
            self.page = page.into_iter().take_while(|entry| entry.seq <= until).collect();
        }
        if self.page.is_empty() {
            let is_over = last.is_some_and(|last| last <= self.cursor);
            self.source = if is_over { Source::Exhausted } else { Source::Channel };
        }
        Ok(())
    }

    fn take_commit(&mut self, records: &[Record], session: SessionId, seq: u64, at: Timestamp) {
        let after = Some(std::mem::replace(&mut self.cursor, seq));
        Record::events(records, session, seq, at)
            .filter(|event| event.seq > after)
            .for_each(|event| self.admit(event));
    }

    async fn listen(&mut self) {
        let _waiting = self.handle.desk.as_ref().map(|desk| desk.waiting());
        let received = tokio::select! {
            biased;
            received = self.live.receiver.recv() => received.ok(),
            () = self.handle.due_to_poll(&mut self.vigil) => None,
            () = self.handle.runtime().stopped() => {
                self.has_stopped = true;
                None
            }
        };
        match received.as_deref() {
            Some(Published::Passing { event, follows }) => {
                if *follows >= self.read_to {
                    self.admit(event.clone());
                }
            }
            Some(Published::Commit { seq, .. }) if *seq <= self.cursor => {}
            Some(Published::Commit { session, records, seq, at })
                if *seq <= self.cursor + records.len() as u64 =>
            {
                self.take_commit(records, *session, *seq, *at);
                let settles = |record: &Record| matches!(record, Record::Ended(_) | Record::Idled(_));
                if *session == self.handle.id() && records.iter().any(settles) {
                    self.source = Source::Log(self.cursor);
                }
            }
            // It fell behind, or another process has been running the tree.
            _ => {
                self.live.receiver = self.live.receiver.resubscribe();
                self.source = Source::Log(published(&self.handle));
            }
        }
    }

    fn admit(&mut self, event: Event) {
        if let Some(subtree) = &mut self.subtree {
            if !subtree.contains(&event.session) {
                return;
            }
            if let EventKind::Spawned { child, .. } = event.kind {
                subtree.insert(child);
            }
        }
        self.ready.push_back(event);
    }
}

/// The last event that a subscription made just now can have missed.
fn published(handle: &Handle) -> u64 {
    handle.runtime().published_seq(handle.spec.tree).unwrap_or(u64::MAX)
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events")
            .field("session", &self.handle.id())
            .field("cursor", &self.cursor)
            .finish_non_exhaustive()
    }
}
