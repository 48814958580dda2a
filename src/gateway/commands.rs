//! What the owner can type in place of a message, in a channel or on the page.

use serde::{Deserialize, Serialize};

use super::engine::Engine;
use super::refusal::Refusal;
use crate::report::{Total, wording};
use crate::{Handle, Row, Status};

pub(super) const NAMES: &str = "/new, /stop, /compact, /model [NAME] and /status";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Command {
    New,
    Stop,
    Compact,
    Model(Option<String>),
    Status,
}

impl Command {
    /// Only a message that is nothing else is a command: `/stop the build` is for the agent.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let text = crate::text::decode(text).text;
        let mut words = text.split_whitespace();
        let (name, argument) = (words.next()?.strip_prefix('/')?.to_lowercase(), words.next());
        Some(match (name.as_str(), argument, words.next()) {
            ("new" | "reset", None, _) => Self::New,
            ("stop", None, _) => Self::Stop,
            ("compact", None, _) => Self::Compact,
            ("model", name, None) => Self::Model(name.map(Into::into)),
            ("status", None, _) => Self::Status,
            _ => return None,
        })
    }

    /// Gives what to tell the owner.
    pub(super) async fn run(&self, engine: &Engine, session: &Handle) -> Result<String, Refusal> {
        let row = session.row().await?;
        let reply = match self {
            Self::Status => return describe(session, &row).await,
            Self::Model(None) => return Ok(format!("The model is {}.", row.spec.model)),
            Self::Stop if row.status.is_settled() => return Ok("Nothing is running.".into()),
            Self::New if row.spec.parent.is_some() || !row.spec.stays_open => {
                return Err(Refusal::invalid("/new is for a named session; start a new task instead"));
            }
            Self::New => {
                engine.check_ours(session).await?;
                session.reset().await?;
                return Ok("The next message begins a new conversation.".into());
            }
            Self::Stop => session.stop().await.map(|()| "Stopped.".into()),
            Self::Compact => session.compact().await.map(|()| "The history will be compacted.".into()),
            Self::Model(Some(name)) => {
                session.switch_model(name).await.map(|()| format!("The model is now {name}."))
            }
        }?;
        engine.drive(session).await?;
        Ok(reply)
    }
}

async fn describe(session: &Handle, row: &Row) -> Result<String, Refusal> {
    let below = session.descendants().await?;
    let total = Total::of_all(below.iter().chain([row]));
    let status = wording::status(row.status, row.progress.waiting, row.progress.outcome.as_ref());
    let tool =
        row.progress.tool.iter().filter(|_| row.status == Status::Running).map(|tool| format!(" {tool}"));
    let mut lines = vec![
        format!("Status: {status}{}", tool.collect::<String>()),
        format!("Model: {}", row.spec.model),
        format!("Used: {} tokens{}", wording::tokens(total.usage.total()), total.cost_text()),
    ];
    if !below.is_empty() {
        let live = below.iter().filter(|row| !row.status.is_settled()).count();
        lines.push(format!("Subagents: {live} at work, of {}", below.len()));
    }
    if let waiting @ 1.. = session.approvals().await?.len() {
        lines.push(format!("Approvals: {waiting} to answer, on the page or with `broodline approve`"));
    }
    Ok(lines.join("\n"))
}
