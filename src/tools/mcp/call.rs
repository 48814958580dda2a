//! Carries one tool call to its end: through progress, `input_required` results and cancellation.
//!
//! `rmcp`'s own `call_tool` continues such results too, but it cannot extend a timeout on progress.

use std::time::Duration;

use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CallToolResult, CancelledNotificationParam, ClientRequest,
    InputRequest, InputRequests, InputResponses, RequestId, ServerResult,
};
use rmcp::service::PeerRequestOptions;
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::settings::Settings;

/// How many times in one call a server may ask for input. Results that carry only state are limited by time.
const MAX_INPUT_ROUNDS: usize = 10;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(1);

pub(super) enum CallError {
    /// A request failed. If it was a continuation, the server had already begun the call.
    Request { error: ServiceError, is_continuation: bool },
    /// The call reached its total time limit.
    TooLong(Duration),
    /// The server insists on input that a user or a model would have to give.
    NeedsInput,
}

/// If this is dropped or times out, the server is sent the protocol's cancellation.
pub(super) async fn run(
    server: &Peer<RoleClient>,
    params: CallToolRequestParams,
    settings: &Settings,
) -> Result<CallToolResult, CallError> {
    let limit = settings.total_timeout();
    timeout(limit, rounds(server, params, settings.timeout)).await.unwrap_or(Err(CallError::TooLong(limit)))
}

async fn rounds(
    server: &Peer<RoleClient>,
    mut params: CallToolRequestParams,
    idle_timeout: Duration,
) -> Result<CallToolResult, CallError> {
    let mut is_continuation = false;
    let mut input_rounds = 0;
    let mut pause = FIRST_PAUSE;
    loop {
        let failed = move |error| CallError::Request { error, is_continuation };
        let unfinished = match request(server, params.clone(), idle_timeout).await.map_err(failed)? {
            ServerResult::InputRequiredResult(unfinished) => unfinished,
            result => return final_result(result).ok_or_else(|| failed(ServiceError::UnexpectedResponse)),
        };
        params.request_state = unfinished.request_state;
        params.input_responses = match unfinished.input_requests.filter(|requests| !requests.is_empty()) {
            Some(_) if input_rounds == MAX_INPUT_ROUNDS => return Err(CallError::NeedsInput),
            Some(requests) => {
                input_rounds += 1;
                Some(decline(requests).ok_or(CallError::NeedsInput)?)
            }
            // The next request would be the first one again, and might repeat its work.
            None if params.request_state.is_none() => return Err(failed(ServiceError::UnexpectedResponse)),
            None => {
                sleep(pause).await;
                pause = MAX_PAUSE.min(pause * 2);
                None
            }
        };
        is_continuation = true;
    }
}

async fn request(
    server: &Peer<RoleClient>,
    params: CallToolRequestParams,
    idle_timeout: Duration,
) -> Result<ServerResult, ServiceError> {
    let request = ClientRequest::CallToolRequest(CallToolRequest::new(params));
    let options = PeerRequestOptions::with_timeout(idle_timeout).reset_timeout_on_progress();
    let handle = server.send_request_with_option(request, options).await?;
    let mut guard = CancelOnDrop { server, request: Some(handle.id.clone()) };
    // On a timeout, `rmcp` sends the cancellation.
    let result = handle.await_response().await;
    guard.request = None;
    result
}

fn final_result(result: ServerResult) -> Option<CallToolResult> {
    match result {
        ServerResult::CallToolResult(result) => Some(result),
        // A result without content parses as one of these.
        ServerResult::EmptyResult(_) | ServerResult::TaskAckResult(_) => Some(CallToolResult::default()),
        ServerResult::CustomResult(result) => {
            result.0.as_object()?.keys().all(|key| key == "_meta").then(CallToolResult::default)
        }
        _ => None,
    }
}

/// Nobody is there to fill in a form. Returns `None` for a request that the protocol gives no way to decline.
fn decline(requests: InputRequests) -> Option<InputResponses> {
    let answer = |(name, request)| match request {
        InputRequest::Elicitation(_) => Some((name, json!({"action": "decline"}))),
        InputRequest::ListRoots(_) => Some((name, json!({"roots": []}))),
        _ => None,
    };
    requests.into_iter().map(answer).collect()
}

struct CancelOnDrop<'a> {
    server: &'a Peer<RoleClient>,
    request: Option<RequestId>,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        let (Some(request), Ok(runtime)) = (self.request.take(), tokio::runtime::Handle::try_current())
        else {
            return;
        };
        let server = self.server.clone();
        runtime.spawn(async move {
            if let Err(error) =
                server.notify_cancelled(CancelledNotificationParam::new(Some(request), None)).await
            {
                tracing::debug!(
                    closed = matches!(error, ServiceError::TransportClosed),
                    "an MCP call was not cancelled"
                );
            }
        });
    }
}
