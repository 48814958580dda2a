//! Whole trees of machines, driven through random events with no runtime, while the promises are
//! checked at every step.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::*;
use crate::store::{Head, MailKind};
use crate::testing::{ScriptedModel, history_fault};
use crate::{Agent, Arguments, BoxError, EndReason, ErrorClass, Limits, Tool, ToolContext, ToolDefinition};

const MAX_DEPTH: u32 = 2;
const MAX_CHILDREN: u32 = 3;
const MAX_AGENTS: u32 = 8;
const MAX_TURNS: u32 = 12;

/// What happens next. Each `usize` picks one of the sessions to which that can happen.
#[derive(Clone, Debug)]
enum Happening {
    Slot(usize),
    Replies(usize, Said),
    Fails(usize, ErrorClass),
    ToolReturns(usize, bool),
    /// The calls that were told to abort do so.
    Aborts(usize),
    Told(usize, MailKind),
    /// It reads its inbox.
    Wakes(usize),
    TimePasses(u64),
    Crash,
    Shutdown,
}

#[derive(Clone, Debug)]
enum Said {
    Answer,
    Nothing,
    CutOff,
    Calls(Vec<(&'static str, &'static str)>),
}

fn happening() -> impl Strategy<Value = Happening> {
    let calls = vec![
        ("look", "{}"),
        ("change", "{}"),
        ("change", "{broken"),
        ("unknown", "{}"),
        ("sessions_spawn", r#"{"task": "t"}"#),
        ("sessions_spawn", r#"{"task": "t", "runTimeoutSeconds": 5}"#),
        ("sessions_yield", r#"{"until": "all"}"#),
        ("sessions_yield", r#"{"until": 1}"#),
    ];
    let said = prop_oneof![
        2 => Just(Said::Answer),
        1 => Just(Said::Nothing),
        1 => Just(Said::CutOff),
        10 => prop::collection::vec(prop::sample::select(calls), 1..6).prop_map(Said::Calls),
    ];
    let class = prop::sample::select(vec![
        ErrorClass::Server,
        ErrorClass::RateLimit,
        ErrorClass::BadRequest,
        ErrorClass::ContextOverflow,
    ]);
    let mail = prop_oneof![4 => Just(MailKind::Message), 4 => Just(MailKind::Steer), 2 => Just(MailKind::Compact), 1 => Just(MailKind::Kill)];
    prop_oneof![
        25 => any::<usize>().prop_map(Happening::Slot),
        25 => (any::<usize>(), said).prop_map(|(who, said)| Happening::Replies(who, said)),
        2 => (any::<usize>(), class).prop_map(|(who, class)| Happening::Fails(who, class)),
        20 => any::<(usize, bool)>().prop_map(|(who, ok)| Happening::ToolReturns(who, ok)),
        5 => any::<usize>().prop_map(Happening::Aborts),
        8 => (any::<usize>(), mail).prop_map(|(who, kind)| Happening::Told(who, kind)),
        12 => any::<usize>().prop_map(Happening::Wakes),
        3 => (0..4u64).prop_map(Happening::TimePasses),
        3 => Just(Happening::Crash),
        1 => Just(Happening::Shutdown),
    ]
}

struct Named(&'static str, bool);

#[crate::async_trait]
impl Tool for Named {
    fn definition(&self) -> ToolDefinition {
        ToolDefinition::with_schema(self.0, "", json!({}))
    }

    fn replay_safe(&self) -> bool {
        self.1
    }

    async fn call(&self, _: Arguments<'_>, _: &ToolContext) -> Result<String, BoxError> {
        Err("the simulation decides what a tool gives".into())
    }
}

struct Node {
    spec: Spec,
    machine: Machine,
    head: Head,
    inbox: Inbox,
    log: Vec<Entry>,
    /// With how many entries it covers.
    snapshot: Option<(usize, Vec<u8>)>,
    /// `None` is the model call.
    in_flight: Vec<Option<CallId>>,
    has_slot: bool,
    is_aborting: bool,
    acknowledged: Vec<String>,
}

struct World {
    catalog: Catalog,
    nodes: Vec<Node>,
    now: Timestamp,
    stopping: bool,
    unsafe_runs: HashSet<(SessionId, CallId)>,
    serial: u32,
}

impl World {
    fn new(stays_open: bool) -> Self {
        let agent = Agent::new(ScriptedModel::new(|_| async { Ok(Reply::default()) }));
        let mut catalog = Catalog::default();
        catalog.agents.insert("a".into(), agent.tool(Named("look", true)).tool(Named("change", false)));
        catalog.limits = Limits::default()
            .max_spawn_depth(MAX_DEPTH)
            .max_children(MAX_CHILDREN)
            .max_agents(MAX_AGENTS)
            .max_turns(MAX_TURNS);
        let id = "00000000-0000-4000-8000-000000000001";
        let root = json!({
            "id": id, "key": "agent:a:root", "tree": id, "depth": 0, "ordinal": 0, "task": "t", "agent": "a",
            "lineage": [], "model": "scripted", "settings": {}, "stays_open": stays_open, "created_at": 0,
        });
        let now = Timestamp::default();
        let mut world =
            Self { catalog, nodes: Vec::new(), now, stopping: false, unsafe_runs: HashSet::new(), serial: 0 };
        world.add(serde_json::from_value(root).unwrap());
        world
    }

    fn add(&mut self, spec: Spec) {
        assert!(spec.depth <= MAX_DEPTH && self.nodes.len() as u32 <= MAX_AGENTS);
        let live_siblings =
            self.children(spec.parent).filter(|node| node.head.status != Status::Ended).count();
        assert!((live_siblings as u32) < MAX_CHILDREN);
        self.nodes.push(Node {
            machine: Machine::new(spec.clone()),
            spec,
            head: Head::default(),
            inbox: Inbox::default(),
            log: Vec::new(),
            snapshot: None,
            in_flight: Vec::new(),
            has_slot: false,
            is_aborting: false,
            acknowledged: Vec::new(),
        });
    }

    fn children(&self, parent: Option<SessionId>) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(move |node| node.spec.parent == parent)
    }

    fn pick(&self, choice: usize, can: impl Fn(&Node) -> bool) -> Option<usize> {
        let able: Vec<_> = (0..self.nodes.len()).filter(|index| can(&self.nodes[*index])).collect();
        able.get(choice.checked_rem(able.len())?).copied()
    }

    fn post(&mut self, to: SessionId, mail: Arc<Mail>) {
        let node = self.nodes.iter_mut().find(|node| node.spec.id == to).unwrap();
        let accepted = node.head.accept(mail.kind(), 0);
        assert!(accepted.is_ok() || mail.kind() != MailKind::Announcement, "an announcement was dropped");
        if let Ok(id) = accepted {
            if let Mail::Message { text, .. } | Mail::Steer { text } = &*mail {
                node.acknowledged.push(text.clone());
            }
            node.inbox.push(id, mail);
        }
    }

    fn step(&mut self, index: usize, input: &Input) {
        let (agents, node) = (self.nodes.len() as u32 - 1, &mut self.nodes[index]);
        let situation = Situation {
            now: self.now,
            inbox: &node.inbox,
            catalog: &self.catalog,
            menu: &self.catalog.menu(&node.spec),
            has_slot: node.has_slot,
            busy: !node.in_flight.is_empty(),
            stopping: self.stopping,
            agents,
        };
        let decision = node.machine.decide(input, situation);
        if decision.records.is_empty() {
            assert!(decision.consumed.is_empty() && decision.mail.is_empty() && decision.children.is_empty());
        } else {
            if node.log.len() % 5 == 4 {
                node.snapshot = Some((node.log.len(), node.machine.snapshot().unwrap()));
            }
            let records = serde_json::to_string(&decision.records).unwrap();
            node.log.push(Entry { session: node.spec.id, seq: 0, at: self.now, records });
            (node.head.status, node.head.closed) = (decision.status, node.head.closed || decision.closes);
        }
        decision.records.iter().for_each(|record| node.machine.apply(record, self.now));
        decision.consumed.iter().for_each(|id| node.inbox.remove(*id));
        assert_eq!((decision.status, &decision.progress), (node.machine.status(), node.machine.progress()));
        node.has_slot &= decision.status == Status::Running;
        assert_eq!(node.has_slot, decision.status == Status::Running);
        assert!(node.has_slot || node.in_flight.is_empty(), "a call runs without a slot");
        node.is_aborting &= !node.in_flight.is_empty();

        decision.effects.into_iter().for_each(|effect| self.start(index, effect));
        decision.children.into_iter().for_each(|child| self.add(child));
        decision.mail.into_iter().for_each(|(to, mail)| self.post(to, mail));
        if decision.status.is_settled() {
            let id = self.nodes[index].spec.id;
            assert!(
                self.children(Some(id)).all(|child| child.head.status == Status::Ended),
                "it ended before a child"
            );
        }
    }

    fn start(&mut self, index: usize, effect: Effect) {
        let node = &mut self.nodes[index];
        let call = match effect {
            Effect::Abort => return node.is_aborting = true,
            Effect::Compact { .. } => None,
            Effect::CallModel { .. } => {
                assert_eq!(history_fault(&node.machine.history.messages), None);
                let history = &node.machine.history;
                let pinned: Vec<_> = history
                    .messages
                    .iter()
                    .enumerate()
                    .filter(|(index, _)| history.is_pinned(*index))
                    .map(|(_, message)| message.text())
                    .collect();
                assert!(
                    !pinned.is_empty() && pinned.iter().all(|text| *text == "t" || text.contains("text ")),
                    "the task or the steer was lost"
                );
                assert!(node.machine.state.task.turns < MAX_TURNS && node.in_flight.is_empty());
                assert!(!node.inbox.has(MailKind::Announcement), "a waiting announcement was left out");
                None
            }
            Effect::RunTool(call, _) => {
                if call.name == "change" {
                    assert!(node.in_flight.is_empty(), "an unsafe call runs beside another");
                    assert!(self.unsafe_runs.insert((node.spec.id, call.id)), "an unsafe call ran twice");
                }
                Some(call.id)
            }
        };
        let is_late = node.machine.progress().deadline.is_some_and(|deadline| deadline <= self.now);
        let is_overruled = node.inbox.has(MailKind::Steer) || node.inbox.has(MailKind::Kill) || is_late;
        assert!(node.has_slot && !self.stopping && !is_overruled, "work started that should not have");
        node.in_flight.push(call);
    }

    /// Where the call in flight is a compaction, it ends by a real plan, with a goal left to chance.
    fn report_model(&mut self, choice: usize, outcome: impl FnOnce(&Routing) -> ModelOutcome) -> Option<()> {
        let index = self.pick(choice, |node| node.in_flight == [None])?;
        self.nodes[index].in_flight.clear();
        let machine = &self.nodes[index].machine;
        let outcome = if machine.state.compacting.is_some() {
            let mut edit = crate::compaction::plan(&machine.history, choice as u64 % 900, true).edit;
            edit.note = (edit.cut > 0).then(|| "a summary".into());
            let result = crate::CompactionResult::Summarised;
            ModelOutcome::Compacted(Compaction { result, edit: Some(edit), ..Compaction::aborted(1, 0) })
        } else {
            outcome(machine.routing())
        };
        self.step(index, &Input::Model(outcome));
        Some(())
    }

    fn abort(&mut self, index: usize) {
        for _ in 0..self.nodes[index].in_flight.len() {
            let input = match self.nodes[index].in_flight.remove(0) {
                Some(call) => Input::Tool(call, ToolOutcome::Aborted(None)),
                None => Input::Model(ModelOutcome::Aborted { assumed: 1 }),
            };
            self.step(index, &input);
        }
    }

    /// Every session comes back from its stored form alone, by both ways of loading.
    fn restart(&mut self) {
        for index in 0..self.nodes.len() {
            let node = &mut self.nodes[index];
            let mut replayed = Machine::new(node.spec.clone());
            replayed.replay(&node.log).unwrap();
            assert_eq!(replayed, node.machine);
            if let Some((covered, bytes)) = &node.snapshot {
                let mut restored = Machine::from_snapshot(&node.spec, bytes).unwrap();
                restored.replay(&node.log[*covered..]).unwrap();
                assert_eq!(restored, replayed);
            }
            (node.in_flight, node.has_slot, node.is_aborting) = (Vec::new(), false, false);
            self.step(index, &Input::Loaded { blame: true });
        }
    }

    /// `None` if it could happen to no session.
    fn happen(&mut self, happening: Happening) -> Option<()> {
        self.serial += 1;
        let text = format!("text {}", self.serial);
        match happening {
            Happening::Slot(who) => {
                let index = self.pick(who, |node| node.head.status == Status::Queued)?;
                self.nodes[index].has_slot = true;
                self.step(index, &Input::Changed);
            }
            Happening::Replies(who, said) => {
                let reply = match said {
                    Said::Answer => Reply::text(text),
                    Said::Nothing => Reply::default(),
                    Said::CutOff => Reply { cut_off: true, ..Reply::text(text).and_call("change", "{}") },
                    Said::Calls(calls) => {
                        calls.iter().fold(Reply::default(), |reply, call| reply.and_call(call.0, call.1))
                    }
                };
                self.report_model(who, |_| ModelOutcome::Replied {
                    model: "scripted".into(),
                    reply: reply.with_usage(9, 1),
                })?;
            }
            Happening::Fails(who, class) => {
                let (model, error) = ("scripted".to_owned(), ModelError::new(class, text));
                self.report_model(who, |routing| {
                    let remedy = routing.remedy(&model, &error, Circumstances::default());
                    ModelOutcome::Failed { model, error, remedy, assumed: 0, window: None }
                })?;
            }
            Happening::ToolReturns(who, ok) => {
                let index = self.pick(who, |node| matches!(node.in_flight.first(), Some(Some(_))))?;
                let in_flight = &mut self.nodes[index].in_flight;
                let call = in_flight.remove(who / 64 % in_flight.len())?;
                self.step(
                    index,
                    &Input::Tool(
                        call,
                        ToolOutcome::Finished(if ok { Ok(text) } else { Err("no".into()) }, Vec::new()),
                    ),
                );
            }
            Happening::Aborts(who) => self.abort(self.pick(who, |node| node.is_aborting)?),
            Happening::Told(who, kind) => {
                let mail = match kind {
                    MailKind::Message => Mail::Message { text, setup: None, images: Vec::new() },
                    MailKind::Compact => Mail::Compact,
                    MailKind::Steer => Mail::Steer { text },
                    _ => Mail::Kill,
                };
                self.post(self.nodes[self.pick(who, |_| true)?].spec.id, Arc::new(mail));
            }
            Happening::Wakes(who) => {
                self.step(self.pick(who, |node| node.head.status != Status::Ended)?, &Input::Changed)
            }
            Happening::TimePasses(seconds) => self.now = self.now + Duration::from_secs(seconds),
            Happening::Crash => self.restart(),
            Happening::Shutdown => {
                self.stopping = true;
                for index in 0..self.nodes.len() {
                    self.step(index, &Input::Changed);
                    self.abort(index);
                    let machine = &self.nodes[index].machine;
                    assert!(machine.status().is_settled() || machine.progress().attempts == 0);
                    assert_ne!(machine.status(), Status::Running);
                }
                self.stopping = false;
                self.restart();
            }
        }
        Some(())
    }

    /// With a model that answers and tools that return, every tree must settle.
    fn finish(&mut self) {
        for _ in 0..200 {
            (0..self.nodes.len()).for_each(|index| self.step(index, &Input::Changed));
            let helpful = [
                Happening::Aborts(0),
                Happening::Slot(0),
                Happening::Replies(0, Said::Answer),
                Happening::ToolReturns(0, true),
            ];
            let has_moved = helpful.map(|happening| self.happen(happening)).iter().any(Option::is_some);
            if self.nodes[0].head.status.is_settled() {
                return self.restart();
            }
            self.happen(Happening::TimePasses(u64::from(!has_moved)));
        }
        panic!(
            "the tree stalled: {:#?}",
            self.nodes.iter().map(|node| &node.machine.state).collect::<Vec<_>>()
        );
    }

    fn check_logs(&self) {
        for node in &self.nodes {
            let records: Vec<_> = node.log.iter().flat_map(|entry| Record::decode(entry).unwrap()).collect();
            let (mut heard, mut told, mut open) = (Vec::new(), Vec::new(), BTreeMap::new());
            for record in &records {
                match record {
                    Record::Announced { child, outcome, .. } => heard.push((*child, Some(outcome.clone()))),
                    Record::Received { text, .. } if text == "t" => {}
                    Record::Received { text, .. }
                    | Record::Steered { text }
                    | Record::Cleared { text }
                    | Record::Superseded { text } => {
                        told.push(text.clone());
                    }
                    Record::Replied { calls, .. } => open.extend(calls.iter().map(|call| (call.id, ()))),
                    Record::ToolEnded { call, .. } => open.remove(call).expect("a call has two results"),
                    Record::Ended(outcome) | Record::Idled(outcome)
                        if outcome.end_reason == EndReason::Complete =>
                    {
                        assert!(outcome.result.as_ref().is_some_and(|result| !result.is_empty()));
                    }
                    _ => {}
                }
            }
            assert!(open.is_empty(), "a call has no result");
            let ends = self
                .children(Some(node.spec.id))
                .map(|child| (child.spec.id, child.machine.progress().outcome.clone()));
            let (mut ends, mut acknowledged): (Vec<_>, _) = (ends.collect(), node.acknowledged.clone());
            [&mut heard, &mut ends].into_iter().for_each(|list| list.sort_by_key(|(child, _)| *child));
            [&mut told, &mut acknowledged].into_iter().for_each(|list| list.sort());
            assert_eq!(heard, ends, "each end is heard exactly once");
            assert_eq!(told, acknowledged, "each acknowledged message and steer is in the log exactly once");
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

    #[test]
    fn whatever_happens_the_promises_hold(stays_open: bool, happenings in prop::collection::vec(happening(), 0..250)) {
        let mut world = World::new(stays_open);
        for happening in happenings {
            world.happen(happening);
        }
        world.finish();
        world.check_logs();
    }

    #[test]
    fn a_snapshot_with_any_byte_changed_is_not_used(place: prop::sample::Index, flip in 1..=u8::MAX) {
        let mut world = World::new(false);
        world.finish();
        let node = &world.nodes[0];
        let mut bytes = node.machine.snapshot().unwrap();
        prop_assert!(Machine::from_snapshot(&node.spec, &bytes).is_some());
        *place.get_mut(&mut bytes) ^= flip;
        prop_assert!(Machine::from_snapshot(&node.spec, &bytes).is_none());
    }
}
