//! The state of every session, for the page: a snapshot, and then the rows that change.
//!
//! Changes are read once for all who watch. A watcher that falls behind is dropped, and begins again with a snapshot,
//! so none has a gap and none makes the gateway keep anything for it.

mod pulse;
mod tile;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use axum::response::sse;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::{Notify, broadcast};

use self::pulse::{Calls, Pulse};
use self::tile::Tile;
use super::Gateway;
use super::refusal::Refusal;
use super::routes::{Call, EventStream};
use crate::store::Listing;
use crate::{Error, Event, EventKind, Row, SessionId, Spec, Status, Supervisor};

const TICK: Duration = Duration::from_millis(100);
/// Other processes' work is looked for once in so many ticks.
const TICKS_A_SWEEP: u32 = 10;
const TILES_A_FRAME: usize = 200;
const FRAMES_KEPT: usize = 256;
const USUAL_RUNS: usize = 200;

pub(super) struct Board {
    frames: broadcast::Sender<Arc<sse::Event>>,
    changed: Mutex<Changed>,
    calls: Calls,
    watched: Notify,
}

#[derive(Default)]
struct Changed {
    sessions: HashSet<SessionId>,
    /// Those that may be too old for a watcher to have.
    whole_trees: HashSet<SessionId>,
}

impl Default for Board {
    fn default() -> Self {
        Self {
            frames: broadcast::Sender::new(FRAMES_KEPT),
            changed: Mutex::default(),
            calls: Calls::default(),
            watched: Notify::new(),
        }
    }
}

impl Board {
    pub(super) fn touch(&self, session: SessionId) {
        if self.frames.receiver_count() > 0 {
            self.changed.lock().sessions.insert(session);
        }
    }

    pub(super) fn hear(&self, spec: &Spec, event: &Event) {
        self.touch(spec.id);
        self.calls.hear(spec, event);
        match event.kind {
            EventKind::Spawned { child, .. } => self.touch(child),
            EventKind::Reopened { .. } | EventKind::Recalled { .. }
                if spec.parent.is_none() && self.frames.receiver_count() > 0 =>
            {
                self.changed.lock().whole_trees.insert(spec.id);
            }
            _ => {}
        }
    }

    async fn send_changes(&self, supervisor: &Supervisor) -> Result<(), Error> {
        let Changed { sessions, whole_trees } = std::mem::take(&mut *self.changed.lock());
        let (mut tiles, mut gone) = (Vec::new(), Vec::new());
        for id in sessions {
            match supervisor.row(id).await {
                Err(Error::UnknownTarget { .. }) => gone.push(id),
                Ok(root) if whole_trees.contains(&id) => {
                    tiles.extend(tree(supervisor, root).await?.iter().map(Tile::of))
                }
                row => tiles.push(Tile::of(&row?)),
            }
        }
        tiles.sort_by_key(|tile| (tile.depth, tile.created_at, tile.ordinal));
        self.send(&tiles).await;
        self.send_ids("gone", &gone);
        Ok(())
    }

    fn send_ids(&self, name: &str, ids: &[SessionId]) {
        if !ids.is_empty() {
            let _ = self.frames.send(sse::Event::default().event(name).data(json!(ids).to_string()).into());
        }
    }

    async fn send(&self, tiles: &[Tile]) {
        for tiles in tiles.chunks(TILES_A_FRAME) {
            let _ = self.frames.send(frame(tiles).into());
            tokio::task::yield_now().await;
        }
    }

    /// Finds what no event here tells of: trees that other processes run, and roots that have not begun.
    async fn sweep(
        &self,
        supervisor: &Supervisor,
        seen: &mut HashMap<SessionId, (u64, Status)>,
    ) -> Result<(), Error> {
        let mut roots = supervisor.page(Listing::Elsewhere, None, usize::MAX).await?;
        roots.extend(supervisor.page(Listing::Roots, None, USUAL_RUNS).await?);
        let listed: HashSet<_> = roots.iter().map(|root| root.spec.id).collect();
        for id in seen
            .iter()
            .filter(|(id, (_, status))| !status.is_settled() && !listed.contains(id))
            .map(|(id, _)| *id)
        {
            self.touch(id);
            roots.extend(supervisor.row(id).await.ok());
        }
        let (earlier, mut tiles) = (std::mem::take(seen), Vec::new());
        for root in roots {
            let (id, handle) = (root.spec.id, supervisor.handle(root.clone()));
            let now = (handle.last_seq().await?, root.status);
            let is_told = handle.is_local() && (root.seq > 0 || earlier.contains_key(&id));
            if seen.insert(id, now).is_none() && !is_told && earlier.get(&id) != Some(&now) {
                let after =
                    earlier.get(&id).filter(|(_, status)| !status.is_settled()).map_or(0, |(seq, _)| *seq);
                let is_news = |row: &&Row| row.seq > after || !row.status.is_settled();
                tiles.extend(tree(supervisor, root).await?.iter().filter(is_news).map(Tile::of));
            }
        }
        seen.retain(|id, _| listed.contains(id));
        self.send(&tiles).await;
        Ok(())
    }
}

/// Does nothing while nobody watches.
pub(super) async fn keep_up(gateway: Arc<Gateway>) {
    let (board, mut seen, mut pulse) = (&gateway.board, HashMap::new(), Pulse::default());
    for tick in (0..TICKS_A_SWEEP).cycle() {
        while board.frames.receiver_count() == 0 {
            pulse = Pulse::default();
            board.watched.notified().await;
        }
        tokio::time::sleep(TICK).await;
        let supervisor = &gateway.engine().supervisor;
        let mut sent = board.send_changes(supervisor).await;
        if tick == 0 {
            sent = sent.and(board.sweep(supervisor, &mut seen).await);
            board.send_ids("streaming", &Vec::from_iter(pulse.take(&gateway).await));
        }
        sent.unwrap_or_else(|error| tracing::warn!(%error, "the board may be out of date"));
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct BoardQuery {
    /// How many of the newest trees to show, besides the unfinished ones; 200 unless given.
    runs: Option<usize>,
}

pub(super) async fn follow(call: Call<BoardQuery>) -> Result<EventStream<Vec<Tile>>, Refusal> {
    let Call { gateway, input, .. } = call;
    // Before the snapshot is read, so that whatever changes meanwhile follows it.
    let mut frames = gateway.board.frames.subscribe();
    gateway.board.watched.notify_one();
    let mut snapshot = Snapshot {
        listing: Listing::Roots,
        before: None,
        left: input.runs.unwrap_or(USUAL_RUNS),
        has_older: false,
    };
    Ok(EventStream::new(async_stream::stream! {
        loop {
            let Ok(next) = snapshot.next(&gateway.engine().supervisor).await else { return };
            let Some(tiles) = next else { break };
            for tiles in tiles.chunks(TILES_A_FRAME) {
                yield frame(tiles);
            }
        }
        yield sse::Event::default().event("ready").data(json!({"more": snapshot.has_older}).to_string());
        while let Some(Ok(frame)) = gateway.closed.run_until_cancelled(frames.recv()).await {
            yield Arc::unwrap_or_clone(frame);
        }
    }))
}

/// The newest trees, and then the unfinished ones that are older.
struct Snapshot {
    listing: Listing,
    before: Option<SessionId>,
    left: usize,
    has_older: bool,
}

impl Snapshot {
    async fn next(&mut self, supervisor: &Supervisor) -> Result<Option<Vec<Tile>>, Error> {
        if self.left == 0 {
            self.has_older = !supervisor.page(Listing::Roots, self.before, 1).await?.is_empty();
            (self.listing, self.left) = (Listing::Unfinished, usize::MAX);
        }
        let roots = supervisor.page(self.listing, self.before, self.left.min(TILES_A_FRAME)).await?;
        (self.left, self.before) = (self.left - roots.len(), roots.last().map(|root| root.spec.id));
        let mut tiles = Vec::new();
        for root in roots {
            tiles.extend(tree(supervisor, root).await?.iter().map(Tile::of));
        }
        Ok(Some(tiles).filter(|tiles| !tiles.is_empty()))
    }
}

async fn tree(supervisor: &Supervisor, root: Row) -> Result<Vec<Row>, Error> {
    let below =
        if root.seq == 0 { Vec::new() } else { supervisor.handle(root.clone()).descendants().await? };
    Ok([root].into_iter().chain(below).collect())
}

fn frame(tiles: &[Tile]) -> sse::Event {
    sse::Event::default().event("tiles").data(serde_json::to_string(tiles).unwrap_or_default())
}
