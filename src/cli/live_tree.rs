//! Trees of sessions as lines of text, kept current from their events.

use std::collections::{BTreeMap, HashMap};

use broodline::{
    CallId, CompactionResult, Event, EventKind, Outcome, Row, SessionId, Spec, Status, Timestamp, Wait,
};
use console::{Alignment, Style, pad_str};

use super::terminal::harmless;
use super::wording;

const NAME_WIDTH: usize = 30;
const STATUS_WIDTH: usize = 21;

#[derive(Default)]
pub(super) struct LiveTree {
    nodes: HashMap<SessionId, Node>,
    roots: Vec<SessionId>,
}

#[derive(Default)]
struct Node {
    title: String,
    depth: usize,
    children: Vec<SessionId>,
    status: Status,
    waiting: Option<Wait>,
    outcome: Option<Outcome>,
    tools: BTreeMap<CallId, String>,
    is_compacting: bool,
    tokens: u64,
    started_at: Option<Timestamp>,
    ended_at: Option<Timestamp>,
}

impl LiveTree {
    /// Parents come before their children.
    pub(super) fn add(&mut self, row: &Row) {
        let node = self.insert(row.spec.id, row.spec.parent, &row.spec.title());
        let progress = &row.progress;
        (node.status, node.waiting, node.tokens) = (row.status, progress.waiting, progress.usage.total());
        (node.started_at, node.ended_at) = (progress.started_at, progress.ended_at);
        node.outcome = progress.outcome.as_ref().map(without_result);
    }

    /// Adds a root whose events are all still to come.
    pub(super) fn add_root(&mut self, spec: &Spec) {
        self.insert(spec.id, None, &spec.title());
    }

    fn insert(&mut self, id: SessionId, parent: Option<SessionId>, title: &str) -> &mut Node {
        let (siblings, depth) = match parent.and_then(|parent| self.nodes.get_mut(&parent)) {
            Some(parent) => (&mut parent.children, parent.depth + 1),
            None => (&mut self.roots, 0),
        };
        siblings.push(id);
        self.nodes.entry(id).or_insert(Node { title: harmless(title), depth, ..Node::default() })
    }

    pub(super) fn apply(&mut self, event: &Event) {
        if let EventKind::Spawned { child, title, .. } = &event.kind {
            self.insert(*child, Some(event.session), title);
        } else if let Some(node) = self.nodes.get_mut(&event.session) {
            node.apply(event);
        }
    }

    /// A line about the event, if it is worth one. `routine` adds what the drawn tree would show anyway.
    pub(super) fn remark(&self, event: &Event, routine: bool) -> Option<String> {
        let node = self.nodes.get(&event.session)?;
        let what = match &event.kind {
            EventKind::ModelFailed { model, class, message, .. } if routine || node.depth > 0 => {
                format!("{model}, {class}: {message}")
            }
            EventKind::CompactionEnd { result, tokens_before, tokens_after, .. }
                if *result != CompactionResult::Aborted =>
            {
                wording::compaction(*result, *tokens_before, *tokens_after)
            }
            EventKind::Steered { .. } => "steered".into(),
            EventKind::Ended(outcome) if node.depth > 0 && (routine || !outcome.is_complete()) => {
                outcome.to_string()
            }
            EventKind::Spawned { child, title, .. } if routine => {
                format!("spawned {} ({title})", child.short())
            }
            EventKind::Restarted if routine => "restarted".into(),
            EventKind::Waiting(wait) if routine && wait.until.is_some() => node.status_text(),
            _ => return None,
        };
        Some(format!("[{}] {what}", event.session.short()))
    }

    /// Every session, as plain text.
    pub(super) fn all_lines(&self) -> impl Iterator<Item = String> {
        self.in_order().into_iter().map(|(id, node)| node.line(id, &Style::new()))
    }

    /// At most `height` lines, the last of them a summary. Where not all fit, those at work come first.
    pub(super) fn lines(&self, height: usize) -> Vec<String> {
        let mut shown: Vec<_> = self.in_order().into_iter().enumerate().collect();
        let all = shown.len();
        shown.sort_by_key(|(_, (_, node))| (node.depth > 0, node.rank()));
        shown.truncate(height - 1);
        shown.sort_by_key(|(place, _)| *place);

        let count = |status: Status| self.nodes.values().filter(|node| node.status == status).count();
        let counts = [Status::Running, Status::Waiting, Status::Queued, Status::Ended]
            .map(|status| (count(status), status));
        let counts =
            counts.iter().filter(|(count, _)| *count > 0).map(|(count, status)| format!("{count} {status}"));
        let tokens =
            wording::tokens(self.nodes.values().map(|node| node.tokens).fold(0, u64::saturating_add));
        let hidden = (all > shown.len()).then(|| format!("{} not shown", all - shown.len()));
        let summary: Vec<_> = counts.chain([format!("{tokens} tokens")]).chain(hidden).collect();
        let summary = Style::new().for_stderr().dim().apply_to(summary.join(", ")).to_string();
        shown.into_iter().map(|(_, (id, node))| node.line(id, &node.style())).chain([summary]).collect()
    }

    fn in_order(&self) -> Vec<(SessionId, &Node)> {
        let mut next: Vec<_> = self.roots.iter().rev().collect();
        let mut ordered = Vec::new();
        while let Some((id, node)) = next.pop().and_then(|id| self.nodes.get_key_value(id)) {
            ordered.push((*id, node));
            next.extend(node.children.iter().rev());
        }
        ordered
    }
}

impl Node {
    fn apply(&mut self, event: &Event) {
        match &event.kind {
            EventKind::Queued | EventKind::Restarted => self.enter(Status::Queued, None),
            EventKind::Running => {
                self.enter(Status::Running, None);
                self.started_at.get_or_insert(event.at);
            }
            EventKind::Waiting(wait) => self.enter(Status::Waiting, Some(*wait)),
            EventKind::Reopened => {
                self.enter(Status::Queued, None);
                (self.outcome, self.started_at, self.ended_at) = (None, None, None);
            }
            EventKind::Idle(outcome) | EventKind::Ended(outcome) => {
                self.enter(
                    if matches!(event.kind, EventKind::Idle(_)) { Status::Idle } else { Status::Ended },
                    None,
                );
                (self.outcome, self.ended_at) = (Some(without_result(outcome)), Some(event.at));
            }
            EventKind::MessageEnd { usage, .. } => self.tokens = self.tokens.saturating_add(usage.total()),
            EventKind::CompactionStart { .. } => self.is_compacting = true,
            EventKind::CompactionEnd { usage, .. } => {
                (self.is_compacting, self.tokens) = (false, self.tokens.saturating_add(usage.total()))
            }
            EventKind::ToolStart { call, name, .. } => {
                drop(self.tools.insert(*call, name.replace(char::is_control, " ")))
            }
            EventKind::ToolEnd { call, .. } | EventKind::ToolPostponed { call, .. } => {
                drop(self.tools.remove(call))
            }
            _ => {}
        }
    }

    fn enter(&mut self, status: Status, waiting: Option<Wait>) {
        (self.status, self.waiting) = (status, waiting);
    }

    fn status_text(&self) -> String {
        match self.tools.values().next().filter(|_| self.status == Status::Running) {
            Some(tool) => format!("running {}", harmless(tool)),
            None if self.is_compacting => "compacting".into(),
            None => wording::status(self.status, self.waiting, self.outcome.as_ref()),
        }
    }

    fn has_failed(&self) -> bool {
        self.outcome.as_ref().is_some_and(|outcome| !outcome.is_complete())
    }

    fn rank(&self) -> u8 {
        match self.status {
            Status::Running => 0,
            Status::Waiting => 1,
            _ if self.has_failed() => 2,
            Status::Queued => 3,
            _ => 4,
        }
    }

    fn style(&self) -> Style {
        let style = Style::new().for_stderr();
        match self.status {
            Status::Running => style.cyan(),
            Status::Waiting => style.yellow(),
            Status::Queued => style.dim(),
            _ if self.has_failed() => style.red(),
            _ => style.green(),
        }
    }

    fn line(&self, id: SessionId, style: &Style) -> String {
        let cell = |text: &str, width| pad_str(text, width, Alignment::Left, Some("…")).into_owned();
        let name = cell(&format!("{}{}", "  ".repeat(self.depth.min(NAME_WIDTH)), self.title), NAME_WIDTH);
        let status = style.apply_to(cell(&self.status_text(), STATUS_WIDTH));
        let time = self
            .started_at
            .map(|start| wording::span(self.ended_at.unwrap_or_else(Timestamp::now).since(start)));
        format!(
            "{} {name} {status} {:>6} {:>6} tok",
            id.short(),
            time.unwrap_or_default(),
            wording::tokens(self.tokens)
        )
    }
}

/// Results can be long, and a line never shows one.
fn without_result(outcome: &Outcome) -> Outcome {
    let mut outcome = outcome.clone();
    outcome.result = None;
    outcome
}
