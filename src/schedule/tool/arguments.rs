//! A call of `cron`, in OpenClaw's words. What the schema leaves out is read all the same, since skills use it.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::schedule::job::Maker;
use crate::schedule::{Job, Target, When, Zone};
use crate::{Error, Spec, Timestamp, ToolContext};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Call {
    pub(super) action: Action,
    pub(super) job_id: Option<String>,
    pub(super) job: Option<Draft>,
    pub(super) text: Option<String>,
    #[schemars(skip)]
    pub(super) patch: Option<Draft>,
    #[schemars(skip)]
    pub(super) id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) enum Action {
    Status,
    List,
    Add,
    Update,
    Remove,
    Run,
    Runs,
    Wake,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Draft {
    name: Option<String>,
    /// One of at, everyMs, expr
    schedule: Option<Times>,
    /// isolated (default), main or current
    session_target: Option<String>,
    payload: Option<Payload>,
    enabled: Option<bool>,
    delete_after_run: Option<bool>,
    #[schemars(skip)]
    agent_id: Option<String>,
    #[schemars(skip)]
    delivery: Option<Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Times {
    /// ISO time, or a delay like 20m
    at: Option<String>,
    every_ms: Option<u64>,
    /// Cron expression
    expr: Option<String>,
    tz: Option<String>,
    #[schemars(skip)]
    anchor_ms: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Payload {
    message: Option<String>,
    model: Option<String>,
    thinking: Option<String>,
    timeout_seconds: Option<u64>,
    #[schemars(skip)]
    text: Option<String>,
    #[schemars(skip)]
    kind: Option<String>,
}

/// Some models fill in every field, and leave blank those that they do not mean.
fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

fn refuse<T>(cause: &str) -> Result<T, Error> {
    Err(Error::Invalid(cause.into()))
}

impl Draft {
    pub(super) fn when(&self) -> Result<Option<When>, Error> {
        let Some(times) = &self.schedule else { return Ok(None) };
        let zone = given(&times.tz).map_or_else(|| Ok(Zone::local()), str::parse)?;
        let period = times.every_ms.filter(|ms| *ms > 0).map(Duration::from_millis);
        let when = match (given(&times.at), period, given(&times.expr), times.anchor_ms) {
            (Some(at), None, None, _) => When::at_text(at, &zone),
            (None, Some(period), None, None) => When::every(period),
            (None, Some(period), None, Some(ms)) => When::every_from(period, Timestamp::from_millis(ms)),
            (None, None, Some(expression), _) => When::cron(expression, zone),
            _ => refuse("Give `schedule` exactly one of `at`, `everyMs` and `expr`."),
        };
        when.map(Some)
    }

    pub(super) fn message(&self, cx: &ToolContext) -> Option<String> {
        let payload = self.payload.as_ref()?;
        given(&payload.message).or(given(&payload.text)).map(|message| cx.redacted(message))
    }

    /// All but its times. Whoever says what a job does, or where, becomes its maker.
    pub(super) fn apply(&self, job: &mut Job, maker: &Maker, cx: &ToolContext) -> Result<(), Error> {
        let session = cx.session();
        if given(&self.agent_id).is_some_and(|agent| !agent.eq_ignore_ascii_case(&session.agent)) {
            return refuse("You can schedule jobs only for your own agent.");
        }
        if self.delivery.as_ref().is_some_and(|to| to["mode"] == "webhook" || to["to"].is_string()) {
            return refuse("`delivery` is not supported: results go to whoever runs the schedule.");
        }
        job.name = given(&self.name).map_or_else(|| job.name.clone(), |name| cx.redacted(name));
        job.is_enabled = self.enabled.unwrap_or(job.is_enabled);
        job.delete_after_run = self.delete_after_run.unwrap_or(job.delete_after_run);
        let target = self.target(session)?;
        if target.is_none() && self.payload.is_none() {
            return Ok(());
        }
        job.target = target.unwrap_or_else(|| job.target.clone());
        job.message = self.message(cx).unwrap_or_else(|| job.message.clone());
        (job.settings, job.maker) = (session.settings.clone(), Some(maker.clone()));
        let is_isolated = job.target == Target::Isolated;
        if !is_isolated {
            (job.model, job.thinking, job.timeout) = (None, None, None);
        }
        if let Some(payload) = &self.payload {
            let thinking = given(&payload.thinking).map(str::parse).transpose();
            let timeout = payload.timeout_seconds.filter(|seconds| *seconds > 0).map(Duration::from_secs);
            job.model = given(&payload.model).map(Into::into).or(job.model.take());
            job.thinking = thinking?.or(job.thinking);
            job.timeout = timeout.or(job.timeout);
        }
        if is_isolated {
            job.thinking = job.thinking.or(session.thinking);
            job.timeout = job.timeout.into_iter().chain(session.timeout_ms.map(Duration::from_millis)).min();
        } else if job.model.is_some() || job.thinking.is_some() || job.timeout.is_some() {
            return refuse("Only an isolated job can have `model`, `thinking` or `timeoutSeconds`.");
        }
        Ok(())
    }

    fn target(&self, session: &Spec) -> Result<Option<Target>, Error> {
        let is_event =
            self.payload.as_ref().is_some_and(|payload| given(&payload.kind) == Some("systemEvent"));
        let Some(target) = given(&self.session_target).or(is_event.then_some("main")) else {
            return Ok(None);
        };
        let own_name = session.key.splitn(3, ':').nth(2).filter(|_| session.stays_open);
        let name = match (target.to_lowercase().as_str(), target.strip_prefix("session:"), own_name) {
            ("isolated", ..) => return Ok(Some(Target::Isolated)),
            ("main", ..) => "main",
            (_, Some(name), _) | ("current", _, Some(name)) => name,
            ("current", ..) => return refuse("This session ends with its task. Use `isolated` or `main`."),
            _ => return refuse("`sessionTarget` is isolated, main, current or session:NAME."),
        };
        Ok(Some(Target::Session(name.into())))
    }
}
