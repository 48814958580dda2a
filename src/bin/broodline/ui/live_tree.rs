//! Trees of sessions as lines of text, kept current from their events.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Write;
use std::time::Duration;

use broodline::report::wording;
use broodline::report::{Currency, Total};
use broodline::{CallId, Event, EventKind, Outcome, Row, SessionId, Spec, Status, Timestamp, Wait};
use console::{Alignment, Style, pad_str};

const NAME_WIDTH: usize = 30;
const STATUS_WIDTH: usize = 21;
/// A shorter time in the queue is not worth a mention.
const NOTABLE_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct LiveTree {
    nodes: HashMap<SessionId, Box<Node>>,
    roots: Vec<SessionId>,
    pub(crate) currency: Currency,
}

#[derive(Default)]
struct Node {
    title: String,
    /// The heading under which it is shown among its siblings.
    phase: Option<String>,
    /// The last event that its row already reflected when it was added.
    seq: u64,
    depth: usize,
    children: Vec<SessionId>,
    status: Status,
    waiting: Option<Wait>,
    topics: Vec<String>,
    rejected_signals: usize,
    outcome: Option<Outcome>,
    tools: BTreeMap<CallId, String>,
    parent: Option<SessionId>,
    /// What it is doing, if that is neither a model call nor a tool call.
    activity: Option<&'static str>,
    own: Total,
    with_descendants: Total,
    lane: Option<String>,
    queued_before: Duration,
    queued_since: Option<Timestamp>,
    started_at: Option<Timestamp>,
    ended_at: Option<Timestamp>,
}

impl LiveTree {
    /// Adds a stored session. A parent must be added before its children.
    pub(crate) fn add(&mut self, row: &Row) {
        let node = self.insert(row.spec.id, row.spec.parent, &row.spec.title(), row.spec.phase.as_deref());
        let progress = &row.progress;
        node.seq = row.seq;
        node.enter(row.status, progress.waiting, Timestamp::now());
        node.topics.clone_from(&progress.topics);
        node.rejected_signals = progress.rejected_signals;
        node.lane = Some(row.spec.lane().into());
        node.queued_before = row.time_queued();
        node.started_at = progress.started_at;
        node.ended_at = progress.ended_at;
        node.outcome = progress.outcome.as_ref().map(without_result);
        self.charge(row.spec.id, Total::of(row));
    }

    fn charge(&mut self, id: SessionId, amount: Total) {
        self.nodes.entry(id).and_modify(|node| node.own += amount);
        let mut next = Some(id);
        while let Some(node) = next.and_then(|id| self.nodes.get_mut(&id)) {
            node.with_descendants += amount;
            next = node.parent;
        }
    }

    /// Adds a root whose events are all still to come.
    pub(crate) fn add_root(&mut self, spec: &Spec) {
        self.insert(spec.id, None, &spec.title(), None);
    }

    fn insert(
        &mut self,
        id: SessionId,
        parent: Option<SessionId>,
        title: &str,
        phase: Option<&str>,
    ) -> &mut Node {
        let (siblings, depth) = match parent.and_then(|parent| self.nodes.get_mut(&parent)) {
            Some(parent) => (&mut parent.children, parent.depth + 1 + usize::from(phase.is_some())),
            None => (&mut self.roots, 0),
        };
        siblings.push(id);
        self.nodes.entry(id).or_insert(Box::new(Node {
            title: wording::escape_controls(title),
            phase: phase.map(wording::escape_controls),
            depth,
            parent,
            ..Node::default()
        }))
    }

    /// Events of sessions that it does not have are ignored.
    pub(crate) fn apply(&mut self, event: &Event) {
        if self.nodes.get(&event.session).is_none_or(|node| event.seq <= Some(node.seq)) {
            return;
        }
        if let EventKind::Spawned { child, title, phase, .. } = &event.kind
            && !self.nodes.contains_key(child)
        {
            self.insert(*child, Some(event.session), title, phase.as_deref()).queued_since = Some(event.at);
        }
        if let EventKind::MessageEnd { usage, cost, .. }
        | EventKind::CompactionEnd { usage, cost, .. }
        | EventKind::ModelFailed { usage, cost, .. }
        | EventKind::Consulted { usage, cost, .. } = &event.kind
        {
            self.charge(event.session, Total::new(*usage, *cost));
        }
        if let Some(node) = self.nodes.get_mut(&event.session) {
            node.apply(event);
        }
    }

    /// Returns a line of plain text for every session.
    pub(crate) fn all_lines(&self) -> impl Iterator<Item = String> {
        self.with_headings(self.in_order(), |_| Style::new()).into_iter()
    }

    /// Returns at most `height` lines, the last of them a summary. If not all sessions fit, running ones are kept first.
    pub(crate) fn lines(&self, height: usize) -> Vec<String> {
        let mut shown: Vec<_> = self.in_order().into_iter().enumerate().collect();
        let all = shown.len();
        shown.sort_by_key(|(_, (_, node))| (node.depth > 0, node.rank()));
        let mut headings = HashSet::new();
        let fits = |(index, (_, (_, node))): &(usize, &(usize, (SessionId, &Node)))| {
            headings.extend(node.phase.clone().map(|phase| (node.parent, phase)));
            index + 1 + headings.len() < height
        };
        let fitting = shown.iter().enumerate().take_while(fits).count();
        shown.truncate(fitting);
        shown.sort_by_key(|(place, _)| *place);

        let count = |status: Status| self.nodes.values().filter(|node| node.status == status).count();
        let counts = [Status::Running, Status::Waiting, Status::Queued, Status::Ended]
            .map(|status| (count(status), status));
        let counts =
            counts.iter().filter(|(count, _)| *count > 0).map(|(count, status)| format!("{count} {status}"));
        let mut total = Total::default();
        self.roots.iter().filter_map(|id| self.nodes.get(id)).for_each(|root| total += root.with_descendants);
        let tokens = wording::tokens(total.usage.total());
        let hidden = (all > shown.len()).then(|| format!("{} not shown", all - shown.len()));
        let summary: Vec<_> = counts
            .chain([format!("{tokens} tokens{}", total.cost_text(self.currency))])
            .chain(hidden)
            .collect();
        let summary = Style::new().for_stderr().dim().apply_to(summary.join(", ")).to_string();
        let mut lines = self.with_headings(shown.into_iter().map(|(_, node)| node).collect(), Node::style);
        lines.push(summary);
        lines
    }

    /// A line for each of these sessions, and one above the first of each phase.
    fn with_headings(&self, nodes: Vec<(SessionId, &Node)>, style: impl Fn(&Node) -> Style) -> Vec<String> {
        let mut begun = HashSet::new();
        let mut lines = Vec::new();
        for (id, node) in nodes {
            if let Some(phase) = node.phase.as_ref().filter(|phase| begun.insert((node.parent, *phase))) {
                let indent = id.short().len() + 1 + 2 * node.depth.saturating_sub(1).min(NAME_WIDTH);
                lines.push(format!("{:indent$}{phase}:", ""));
            }
            lines.push(node.line(id, &style(node), self.currency));
        }
        lines
    }

    /// The children without a phase, and then those of each phase, in the order in which the phases began.
    fn by_phase<'a>(&'a self, children: &'a [SessionId]) -> Vec<&'a SessionId> {
        let mut places = HashMap::from([(None, 0)]);
        let mut placed = Vec::new();
        for child in children {
            let next = places.len();
            let phase = self.nodes.get(child).and_then(|node| node.phase.as_ref());
            placed.push((*places.entry(phase).or_insert(next), child));
        }
        placed.sort_by_key(|(place, _)| *place);
        placed.into_iter().map(|(_, child)| child).collect()
    }

    fn in_order(&self) -> Vec<(SessionId, &Node)> {
        let mut next: Vec<_> = self.roots.iter().rev().collect();
        let mut ordered = Vec::new();
        while let Some((id, node)) = next.pop().and_then(|id| self.nodes.get_key_value(id)) {
            ordered.push((*id, &**node));
            next.extend(self.by_phase(&node.children).into_iter().rev());
        }
        ordered
    }
}

impl Node {
    fn apply(&mut self, event: &Event) {
        match &event.kind {
            EventKind::Queued { .. } | EventKind::Recovered { .. } => {
                self.enter(Status::Queued, None, event.at)
            }
            EventKind::Running { .. } => {
                self.enter(Status::Running, None, event.at);
                self.started_at.get_or_insert(event.at);
            }
            EventKind::Waiting(wait) => self.enter(Status::Waiting, Some(*wait), event.at),
            EventKind::Listening { topics, .. } => self.topics.clone_from(topics),
            EventKind::Reopened { .. } => {
                self.enter(Status::Queued, None, event.at);
                self.outcome = None;
                self.started_at = None;
                self.ended_at = None;
            }
            EventKind::Idle(outcome) | EventKind::Ended(outcome) => {
                let status =
                    if matches!(event.kind, EventKind::Idle(_)) { Status::Idle } else { Status::Ended };
                self.enter(status, None, event.at);
                self.outcome = Some(without_result(outcome));
                self.ended_at = Some(event.at);
            }
            EventKind::CompactionStart { .. } => self.activity = Some("compacting"),
            EventKind::CheckStart { .. } => self.activity = Some("checking"),
            EventKind::MergeChecking { .. } => self.activity = Some("checking the merge"),
            EventKind::MergeChecked { .. } => self.activity = None,
            EventKind::CompactionEnd { .. } | EventKind::CheckEnd { .. } | EventKind::MessageStart { .. } => {
                self.activity = None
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

    fn enter(&mut self, status: Status, waiting: Option<Wait>, at: Timestamp) {
        self.queued_before += self.queued_since.map(|since| at.since(since)).unwrap_or_default();
        self.queued_since = (status == Status::Queued).then_some(at);
        self.status = status;
        self.waiting = waiting;
        self.topics.clear();
        self.activity = None;
    }

    fn status_text(&self) -> String {
        match self.tools.values().next().filter(|_| self.status == Status::Running) {
            Some(tool) => format!("running {}", wording::escape_controls(tool)),
            None if let Some(phase) = self.activity => phase.into(),
            // The column has room for only one of the reason and the cause, and the cause says more.
            None if let Some(Wait { cause: Some(cause), until: Some(until), .. }) = self.waiting => {
                format!("{cause}, {}", wording::duration(until.since(Timestamp::now())))
            }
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

    fn line(&self, id: SessionId, style: &Style, currency: Currency) -> String {
        let cell = |text: &str, width| pad_str(text, width, Alignment::Left, Some("…")).into_owned();
        let name = cell(&format!("{}{}", "  ".repeat(self.depth.min(NAME_WIDTH)), self.title), NAME_WIDTH);
        let status = style.apply_to(cell(&self.status_text(), STATUS_WIDTH));
        let queued =
            self.queued_before + self.queued_since.map(|at| Timestamp::now().since(at)).unwrap_or_default();
        // The end of the line may be off the screen, so one that has not begun shows its wait here.
        let time = self
            .started_at
            .map(|start| wording::duration(self.ended_at.unwrap_or_else(Timestamp::now).since(start)))
            .or_else(|| self.queued_since.map(|_| wording::duration(queued)));
        let time = time.unwrap_or_default();
        let tokens = wording::tokens(self.own.usage.total());
        let mut line = format!(
            "{} {name} {status} {time:>6} {tokens:>6} tok{}",
            id.short(),
            self.own.cost_text(currency)
        );
        if !self.children.is_empty() {
            let all = self.with_descendants;
            let _ = write!(
                line,
                "; in all {} tok{}",
                wording::tokens(all.usage.total()),
                all.cost_text(currency)
            );
        }
        if !self.topics.is_empty() {
            let _ = write!(line, "; on {}", wording::escape_controls(&self.topics.join(", ")));
        }
        if self.rejected_signals > 0 {
            let _ = write!(line, "; {} of its signals had the wrong type", self.rejected_signals);
        }
        if queued >= NOTABLE_WAIT {
            let lane = self.lane.as_ref().map(|lane| format!(" in {}", wording::escape_controls(lane)));
            let _ = write!(line, "; queued {}{}", wording::duration(queued), lane.unwrap_or_default());
        }
        line
    }
}

/// Results can be long, and a line never shows one.
fn without_result(outcome: &Outcome) -> Outcome {
    let mut outcome = outcome.clone();
    outcome.result = None;
    outcome
}
