//! The arguments of the `cron` tool, which are OpenClaw's. Fields that the schema omits are still read,
//! since skills use them.
//!
//! The doc comments of these types are part of the schema that the model sees.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::schedule::job::{Job, Target};
use crate::schedule::privileges::{CreatorLimits, least};
use crate::schedule::when::When;
use crate::schedule::zone::Zone;
use crate::{Error, Spec, Timestamp, ToolContext};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct CronArguments {
    pub(super) action: Action,
    pub(super) job_id: Option<String>,
    pub(super) job: Option<JobArguments>,
    pub(super) text: Option<String>,
    #[schemars(skip)]
    pub(super) patch: Option<JobArguments>,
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
pub(super) struct JobArguments {
    name: Option<String>,
    /// One of at, everyMs, expr
    schedule: Option<ScheduleArguments>,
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
struct ScheduleArguments {
    /// ISO time, or a delay like 20m
    at: Option<String>,
    every_ms: Option<u64>,
    /// Cron expression
    expr: Option<String>,
    tz: Option<String>,
    #[schemars(extend("x-unlisted" = true))]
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
fn non_blank(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

fn refuse<T>(cause: &str) -> Result<T, Error> {
    Err(Error::Invalid(cause.into()))
}

impl JobArguments {
    pub(super) fn when(&self) -> Result<Option<When>, Error> {
        let Some(times) = &self.schedule else { return Ok(None) };
        let zone = non_blank(&times.tz).map_or_else(|| Ok(Zone::local()), str::parse)?;
        let period = times.every_ms.filter(|ms| *ms > 0).map(Duration::from_millis);
        let when = match (non_blank(&times.at), period, non_blank(&times.expr), times.anchor_ms) {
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
        non_blank(&payload.message).or(non_blank(&payload.text)).map(|message| cx.redacted(message))
    }

    /// Sets all but the job's times. Whoever sets what a job does, or where it runs, becomes its creator.
    pub(super) fn apply(
        &self,
        job: &mut Job,
        creator: &CreatorLimits,
        cx: &ToolContext,
    ) -> Result<(), Error> {
        let session = cx.session();
        if non_blank(&self.agent_id).is_some_and(|agent| !agent.eq_ignore_ascii_case(&session.agent)) {
            return refuse("You can schedule jobs only for your own agent.");
        }
        if self.delivery.as_ref().is_some_and(|to| to["mode"] == "webhook" || to["to"].is_string()) {
            return refuse("`delivery` is not supported: results go to whoever runs the schedule.");
        }
        if let Some(name) = non_blank(&self.name) {
            job.name = cx.redacted(name);
        }
        job.is_enabled = self.enabled.unwrap_or(job.is_enabled);
        job.delete_after_run = self.delete_after_run.unwrap_or(job.delete_after_run);
        let target = self.target(session)?;
        if target.is_none() && self.payload.is_none() {
            return Ok(());
        }
        if let Some(target) = target {
            job.target = target;
        }
        if let Some(message) = self.message(cx) {
            job.message = message;
        }
        job.settings = session.settings.clone();
        job.creator = Some(creator.clone());
        let is_isolated = job.target == Target::Isolated;
        if !is_isolated {
            job.model = None;
            job.thinking = None;
            job.timeout = None;
        }
        if let Some(payload) = &self.payload {
            let thinking = non_blank(&payload.thinking).map(str::parse).transpose();
            let timeout = payload.timeout_seconds.filter(|seconds| *seconds > 0).map(Duration::from_secs);
            job.model = non_blank(&payload.model).map(Into::into).or(job.model.take());
            job.thinking = thinking?.or(job.thinking);
            job.timeout = timeout.or(job.timeout);
        }
        if is_isolated {
            job.thinking = job.thinking.or(session.thinking);
            job.timeout = least(job.timeout, session.timeout_ms.map(Duration::from_millis));
        } else if job.model.is_some() || job.thinking.is_some() || job.timeout.is_some() {
            return refuse("Only an isolated job can have `model`, `thinking` or `timeoutSeconds`.");
        }
        Ok(())
    }

    fn target(&self, session: &Spec) -> Result<Option<Target>, Error> {
        let is_event =
            self.payload.as_ref().is_some_and(|payload| non_blank(&payload.kind) == Some("systemEvent"));
        let Some(target) = non_blank(&self.session_target).or(is_event.then_some("main")) else {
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
