//! Reading sessions, a page at a time.

use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::gateway::note::encode;
use crate::gateway::refusal::Refusal;
use crate::gateway::routes::{Call, Nothing};
use crate::report::SessionRow;
use crate::store::Listing;
use crate::{Approval, Event, SessionId};

const MAX_LIMIT: usize = 1_000;
/// A page ends early once it is this large.
const PAGE_BYTES: usize = 4 << 20;
/// Read from the store at a time.
const BATCH: usize = 50;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::gateway) struct ListQuery {
    /// List this session's children, and not the roots.
    parent: Option<SessionId>,
    /// Only the roots of unfinished trees.
    #[serde(default)]
    unfinished: bool,
    /// The `next` of the page before.
    before: Option<SessionId>,
    /// From 1 to 1,000; 100 unless given.
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub(in crate::gateway) struct SessionPage {
    sessions: Vec<SessionRow>,
    /// Null on the last page.
    next: Option<SessionId>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::gateway) struct TranscriptQuery {
    /// The `next` of the page before.
    #[serde(default)]
    after: u64,
    /// From 1 to 1,000; 100 unless given.
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub(in crate::gateway) struct TranscriptPage {
    events: Vec<Event>,
    /// Null on the last page.
    next: Option<u64>,
}

/// What is left of a page.
struct Room {
    items: usize,
    bytes: usize,
}

impl Room {
    fn new(limit: Option<usize>) -> Result<Self, Refusal> {
        match limit.unwrap_or(100) {
            items @ 1..=MAX_LIMIT => Ok(Self { items, bytes: PAGE_BYTES }),
            _ => Err(Refusal::invalid(format!("`limit` must be from 1 to {MAX_LIMIT}"))),
        }
    }

    fn is_left(&self) -> bool {
        self.items > 0 && self.bytes > 0
    }

    fn take<T: Serialize>(&mut self, item: T) -> Result<T, Refusal> {
        (self.items, self.bytes) = (self.items - 1, self.bytes.saturating_sub(encode(&item)?.len()));
        Ok(item)
    }
}

pub(in crate::gateway) async fn show(call: Call<Nothing>) -> Result<Json<SessionRow>, Refusal> {
    Ok(Json(SessionRow::read(&call.gateway.session(&call.target).await?).await?))
}

pub(in crate::gateway) async fn list(call: Call<ListQuery>) -> Result<Json<SessionPage>, Refusal> {
    let ListQuery { parent, unfinished, mut before, limit } = call.input;
    let listing = match (parent, unfinished) {
        (Some(_), true) => {
            return Err(Refusal::invalid("`unfinished` is for roots, and does not go with `parent`"));
        }
        (Some(parent), false) => Listing::Children(parent),
        (None, true) => Listing::Unfinished,
        (None, false) => Listing::Roots,
    };
    let (supervisor, mut room, mut sessions) =
        (&call.gateway.engine().supervisor, Room::new(limit)?, Vec::new());
    for named in parent.into_iter().chain(before) {
        supervisor.row(named).await?;
    }
    while let rows = supervisor.page(listing, before, BATCH).await?
        && !rows.is_empty()
    {
        for row in rows {
            if !room.is_left() {
                return Ok(Json(SessionPage { sessions, next: before }));
            }
            before = Some(row.spec.id);
            sessions.push(room.take(SessionRow::with_total(supervisor, row).await?)?);
        }
    }
    Ok(Json(SessionPage { sessions, next: None }))
}

pub(in crate::gateway) async fn transcript(
    call: Call<TranscriptQuery>,
) -> Result<Json<TranscriptPage>, Refusal> {
    let session = call.gateway.session(&call.target).await?;
    let (mut after, mut room, mut events) = (call.input.after, Room::new(call.input.limit)?, Vec::new());
    while let batch = session.log_after(after, BATCH).await?
        && !batch.is_empty()
    {
        for event in batch {
            if !room.is_left() {
                return Ok(Json(TranscriptPage { events, next: Some(after) }));
            }
            after = event.seq.unwrap_or(after);
            events.push(room.take(event)?);
        }
    }
    Ok(Json(TranscriptPage { events, next: None }))
}

pub(in crate::gateway) async fn approvals(call: Call<Nothing>) -> Result<Json<Vec<Approval>>, Refusal> {
    let (supervisor, mut before, mut open) = (&call.gateway.engine().supervisor, None, Vec::new());
    while let roots = supervisor.page(Listing::Unfinished, before, MAX_LIMIT).await?
        && !roots.is_empty()
    {
        before = roots.last().map(|root| root.spec.id);
        for root in roots.into_iter().filter(|root| root.seq > 0) {
            open.extend(supervisor.handle(root).approvals().await?);
        }
    }
    Ok(Json(open))
}
