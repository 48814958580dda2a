//! Steering sessions. Each route answers once the order is stored.

use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::gateway::Gateway;
use crate::gateway::commands::{self, Command};
use crate::gateway::refusal::Refusal;
use crate::gateway::routes::{Call, Nothing};
use crate::{Consent, Handle, Receipt, Retry};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::gateway) struct Words {
    message: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::gateway) struct Verdict {
    /// Of the request that was seen, so that the answer cannot pass for a later one's.
    number: u32,
    consent: Consent,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::gateway) struct RetryTerms {
    /// How to go on.
    message: Option<String>,
    model: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(in crate::gateway) struct Stored {
    /// The event that says what became of the order has this `receipt`.
    receipt: u64,
}

#[derive(Serialize, JsonSchema)]
pub(in crate::gateway) struct CommandReply {
    reply: String,
}

type Acknowledged = Result<Json<Stored>, Refusal>;

pub(in crate::gateway) async fn steer(call: Call<Words>) -> Acknowledged {
    let session = call.gateway.session(&call.target).await?;
    acknowledge(&call.gateway, &session, session.steer(call.input.message).await?).await
}

pub(in crate::gateway) async fn send(call: Call<Words>) -> Acknowledged {
    let session = call.gateway.session(&call.target).await?;
    let is_new_work = session.row().await?.status.is_settled();
    let _admission = if is_new_work { Some(call.gateway.admit().await?) } else { None };
    acknowledge(&call.gateway, &session, session.send(call.input.message).await?).await
}

pub(in crate::gateway) async fn answer(call: Call<Words>) -> Acknowledged {
    let session = call.gateway.session(&call.target).await?;
    if session.question().await?.is_none() {
        return Err(Refusal::conflict("too late: the session is not waiting for an answer"));
    }
    acknowledge(&call.gateway, &session, session.answer(call.input.message).await?).await
}

pub(in crate::gateway) async fn approve(call: Call<Verdict>) -> Acknowledged {
    let (session, Verdict { number, consent }) = (call.gateway.session(&call.target).await?, call.input);
    let approval = session.row().await?.progress.approval.filter(|asked| asked.number == number);
    let approval = approval.ok_or_else(|| {
        Refusal::conflict(format!("too late: the session does not wait on request {number}"))
    })?;
    let receipt = call.gateway.engine().supervisor.answer_approval(&approval, consent).await?;
    acknowledge(&call.gateway, &session, receipt).await
}

pub(in crate::gateway) async fn kill(call: Call<Nothing>) -> Result<Json<Nothing>, Refusal> {
    let session = call.gateway.session(&call.target).await?;
    session.kill().await?;
    call.gateway.engine().drive(&session).await?;
    call.gateway.board.touch(session.id());
    Ok(Json(Nothing {}))
}

pub(in crate::gateway) async fn retry(call: Call<RetryTerms>) -> Result<Json<Nothing>, Refusal> {
    let (session, RetryTerms { message, model }) = (call.gateway.session(&call.target).await?, call.input);
    call.gateway.engine().check_ours(&session).await?;
    let _admission = call.gateway.admit().await?;
    model.into_iter().fold(message.into_iter().fold(session.retry(), Retry::message), Retry::model).await?;
    Ok(Json(Nothing {}))
}

pub(in crate::gateway) async fn command(call: Call<Words>) -> Result<Json<CommandReply>, Refusal> {
    let session = call.gateway.session(&call.target).await?;
    let command = Command::parse(&call.input.message);
    let command = command.ok_or_else(|| Refusal::invalid(format!("the commands are {}", commands::NAMES)))?;
    let reply = command.run(&call.gateway.engine(), &session).await?;
    call.gateway.board.touch(session.id());
    Ok(Json(CommandReply { reply }))
}

async fn acknowledge(gateway: &Gateway, session: &Handle, receipt: Receipt) -> Acknowledged {
    // It is stored, so an error now must not have the caller send it again.
    let _ = gateway.engine().drive(session).await;
    Ok(Json(Stored { receipt: receipt.id() }))
}
