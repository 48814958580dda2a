use schemars::JsonSchema;
use serde::Serialize;

use crate::gateway::channels;
use crate::report::{Tokens, Total};
use crate::{Approval, EndReason, Failure, Money, Row, SessionId, Status, Timestamp, Wait};

/// A session without its task and its result. The usage and the cost are its own.
#[derive(Serialize, JsonSchema)]
pub(in crate::gateway) struct Tile {
    id: SessionId,
    tree: SessionId,
    parent: Option<SessionId>,
    pub(super) depth: u32,
    pub(super) ordinal: u32,
    key: String,
    title: String,
    agent: String,
    model: String,
    channel: Option<String>,
    /// Who is sent its answers, by a channel.
    recipient: Option<String>,
    /// Whether it goes idle after a task.
    stays_open: bool,
    status: Status,
    ending: bool,
    waiting: Option<Wait>,
    tool: Option<String>,
    /// Of its last task.
    end_reason: Option<EndReason>,
    error: Option<Failure>,
    question: Option<String>,
    approval: Option<Box<Approval>>,
    usage: Tokens,
    cost: Option<Money>,
    restarts: u32,
    seq: u64,
    pub(super) created_at: Timestamp,
    started_at: Option<Timestamp>,
    /// When it took its last step.
    changed_at: Option<Timestamp>,
    ended_at: Option<Timestamp>,
    deadline: Option<Timestamp>,
}

impl Tile {
    pub(super) fn of(row: &Row) -> Self {
        let (spec, progress, outcome) = (&row.spec, &row.progress, row.progress.outcome.as_ref());
        Self {
            id: spec.id,
            tree: spec.tree,
            parent: spec.parent,
            depth: spec.depth,
            ordinal: spec.ordinal,
            key: spec.key.clone(),
            title: spec.title(),
            agent: spec.agent.clone(),
            model: spec.model.clone(),
            channel: spec.channel.clone(),
            recipient: channels::recipient(spec),
            stays_open: spec.stays_open,
            status: row.status,
            ending: row.is_ending,
            waiting: progress.waiting,
            tool: progress.tool.clone().filter(|_| row.status == Status::Running),
            end_reason: outcome.map(|outcome| outcome.end_reason),
            error: outcome.and_then(|outcome| outcome.error.clone()),
            question: progress.question.clone(),
            approval: progress.approval.clone(),
            usage: Total::of(row).tokens(),
            cost: progress.cost(),
            restarts: progress.restarts,
            seq: row.seq,
            created_at: spec.created_at,
            started_at: progress.started_at,
            changed_at: progress.changed_at,
            ended_at: progress.ended_at,
            deadline: progress.deadline,
        }
    }
}
