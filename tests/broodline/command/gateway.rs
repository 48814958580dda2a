//! `broodline serve`, through its HTTP API.

mod access;
mod board;
pub(super) mod bridge;
mod channels;
mod chat;
mod clients;
mod embedded;
mod lifecycle;
mod limits;
mod releases;
mod runs;

use serde_json::json;

use super::{exec, join, spawn};
use crate::support::Gate;
use crate::support::model_server::{Answer, ModelServer, Seen};
use crate::support::project::Project;
use crate::support::served::Served;

const ASKING: &str = "[exec]\nask = \"always\"\n[sandbox]\nbackend = \"none\"\n";

/// It does what the first word of the last message says, and holds `slow` at the gate.
pub(super) async fn obedient() -> (ModelServer, Gate) {
    ModelServer::gated(|seen| seen.last().starts_with("slow"), obey).await
}

fn obey(seen: &Seen) -> Answer {
    match seen.last().split_once(' ').unwrap_or((seen.last(), "")) {
        ("hang", _) => Answer::hang(),
        ("fail", _) => Answer::error(400, "no such luck"),
        ("say", text) => Answer::text(text),
        ("exec", command) => Answer::calls(&[exec(command)]),
        ("spawn", task) => Answer::calls(&[spawn(task), join()]),
        ("ask", question) => Answer::calls(&[("ask", json!({"question": question}))]),
        ("call", call) => {
            let (name, arguments) = call.split_once(' ').unwrap();
            Answer::calls(&[(name, serde_json::from_str(arguments).unwrap())])
        }
        _ => Answer::text(&format!("heard {}", seen.last())),
    }
}

struct Stage {
    served: Served,
    server: ModelServer,
    gate: Gate,
    project: Project,
}

async fn stage(config: &str) -> Stage {
    let (server, gate) = obedient().await;
    let project = Project::new(&server, config);
    Stage { served: Served::start(&project).await, server, gate, project }
}
