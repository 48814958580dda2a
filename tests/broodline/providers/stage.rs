//! A harness that runs one task on a model, and collects the outcome.

use broodline::store::Memory;
use broodline::{
    Agent, Arguments, BoxError, ErrorClass, EventKind, Image, Model, Outcome, Spawn, Supervisor, Tool,
    ToolContext, ToolDefinition, Usage, async_trait,
};
use serde_json::json;

use crate::support::eventually;
use crate::support::model_server::strict::{MockReply, MockRequest};
use crate::support::rig::{Rig, probe};

pub(super) struct Played {
    pub(super) events: Vec<EventKind>,
    pub(super) outcome: Outcome,
    pub(super) usage: Usage,
    /// The ids of the calls of `change` that ran.
    pub(super) ran: Vec<String>,
}

/// Gives an image and no text.
struct Camera;

#[async_trait]
impl Tool for Camera {
    fn definition(&self) -> ToolDefinition {
        ToolDefinition::with_schema("camera", "Takes a picture.", json!({"type": "object", "properties": {}}))
    }

    async fn call(&self, _: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        cx.attach(Image::new(b"GIF89a")?);
        Ok(String::new())
    }
}

pub(super) fn agent(model: impl Model) -> Agent {
    Agent::new(model).prompt("Be brief.")
}

pub(super) fn change(id: &str) -> MockReply {
    MockReply::call("change", probe(id, 0))
}

/// Two turns with thinking, of two calls and of one, and then the answer `done`.
pub(super) fn two_tool_turns(asked: &MockRequest) -> MockReply {
    match asked.results.len() {
        0 => MockReply::text("First these.")
            .and_call("change", probe("a", 0))
            .and_call("change", probe("b", 0))
            .thinking("One."),
        2 => change("c").thinking("Two."),
        _ => MockReply::text("done").thinking("Three."),
    }
}

pub(super) async fn play(agent: Agent) -> Played {
    play_with(agent, |spawn| spawn).await
}

/// The agent gets the tools `change` and `camera`.
pub(super) async fn play_with(agent: Agent, set_up: impl FnOnce(Spawn) -> Spawn) -> Played {
    let rig = Rig::timed(|_| unreachable!());
    let agent = agent.tool(rig.probe("change", false)).tool(Camera);
    let supervisor = Supervisor::builder(Memory::new()).agent("main", agent).start().await.unwrap();
    let root = set_up(supervisor.spawn("main", "task")).await.unwrap();
    let (mut stream, mut events) = (root.events(0), Vec::new());
    let outcome = loop {
        let event = eventually("an event", stream.next()).await.unwrap().unwrap();
        match event.kind {
            EventKind::Ended(outcome) if event.session == root.id() => break outcome,
            kind => events.push(kind),
        }
    };
    let usage = root.row().await.unwrap().progress.usage;
    supervisor.shutdown().await.unwrap();
    let ran = rig.ledger().iter().filter_map(|line| line.strip_prefix("start ").map(String::from)).collect();
    Played { events, outcome, usage, ran }
}

impl Played {
    #[track_caller]
    pub(super) fn answer(&self) -> &str {
        assert!(self.outcome.is_complete(), "{}", self.outcome);
        self.outcome.result.as_deref().unwrap()
    }

    pub(super) fn failures(&self) -> Vec<ErrorClass> {
        let class = |kind: &EventKind| {
            if let EventKind::ModelFailed { class, .. } = kind { Some(*class) } else { None }
        };
        self.events.iter().filter_map(class).collect()
    }

    /// All the deltas of text, and all those of thinking.
    pub(super) fn streamed(&self) -> (String, String) {
        let (mut said, mut thought) = (String::new(), String::new());
        for kind in &self.events {
            match kind {
                EventKind::MessageDelta { text, .. } => said += text,
                EventKind::ThinkingDelta { text, .. } => thought += text,
                _ => {}
            }
        }
        (said, thought)
    }
}
