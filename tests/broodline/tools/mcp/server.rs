//! A small MCP server, written from the protocol and not on `rmcp`. It is this test program, run again as a
//! child. It lists what `tools.json` holds, two to a page, and notes what it does in `ledger`.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{Write, stdin, stdout};
use std::os::fd::AsFd;
use std::sync::LazyLock;

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::post;
use serde_json::{Value, json};
use tokio::sync::watch;

pub(super) const KEY: &str = "mcp-key-0123456789";
pub(super) const TRANSPORT: &str = "BROODLINE_TEST_MCP_TRANSPORT";
pub(super) const ARGUMENTS: [&str; 4] = ["--exact", "tools::mcp::server::serve", "--ignored", "--nocapture"];

static NOTED: LazyLock<watch::Sender<Vec<String>>> = LazyLock::new(Default::default);
static CANCELLED: LazyLock<watch::Sender<Vec<Value>>> = LazyLock::new(Default::default);

fn note(what: &str) {
    let mut ledger = File::options().create(true).append(true).open("ledger").unwrap();
    ledger.write_all(format!("{what}\n").as_bytes()).unwrap();
    NOTED.send_modify(|noted| noted.push(what.into()));
}

async fn noted(what: &str) {
    NOTED.subscribe().wait_for(|noted| noted.iter().any(|line| line == what)).await.unwrap();
}

fn text(text: impl ToString) -> Value {
    json!({"content": [{"type": "text", "text": text.to_string()}]})
}

async fn answer(message: Value) -> Option<Value> {
    let (id, params) = (&message["id"], &message["params"]);
    let (arguments, era) = (&params["arguments"], std::env::var("ERA").unwrap_or_default());
    let result = match (message["method"].as_str()?, params["name"].as_str().unwrap_or_default()) {
        ("server/discover", _) if era == "old" => std::process::exit(1),
        ("server/discover", _) if era == "new" => json!({
            "resultType": "complete", "supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}},
            "ttlMs": 0, "cacheScope": "private",
        }),
        ("initialize", _) if era != "new" => {
            note("start");
            let info = json!({"name": "small", "version": "1"});
            json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info})
        }
        ("notifications/cancelled", _) => {
            CANCELLED.send_modify(|ids| ids.push(params["requestId"].clone()));
            return None;
        }
        _ if id.is_null() => return None,
        ("tools/list", _) => {
            let tools: Vec<Value> = serde_json::from_slice(&fs::read("tools.json").unwrap()).unwrap();
            let from: usize = params["cursor"].as_str().map_or(0, |cursor| cursor.parse().unwrap());
            let to = tools.len().min(from + 2);
            json!({"tools": tools[from..to], "nextCursor": (to < tools.len()).then(|| to.to_string())})
        }
        ("tools/call", "give") => arguments.clone(),
        ("tools/call", "hang") => {
            note("hang");
            CANCELLED.subscribe().wait_for(|ids| ids.contains(id)).await.unwrap();
            note("cancelled");
            std::future::pending().await
        }
        ("tools/call", "await") => {
            noted(arguments["note"].as_str().unwrap()).await;
            text("seen")
        }
        ("tools/call", "die") => {
            note("die");
            eprintln!("{}\nlast words: {KEY}", "noise\n".repeat(50_000));
            std::process::exit(7)
        }
        ("tools/call", "refuse") => {
            return Some(
                json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32603, "message": arguments["message"]}}),
            );
        }
        ("tools/call", name) if name != "unknown" => text(name),
        _ => {
            return Some(
                json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "no such thing"}}),
            );
        }
    };
    Some(json!({"jsonrpc": "2.0", "id": id, "result": result}))
}

/// A call is answered in a stream, and all else in plain JSON.
async fn answer_http(headers: HeaderMap, body: String) -> Response {
    let (message, session) = (serde_json::from_str::<Value>(&body).unwrap(), std::process::id().to_string());
    if headers.get("authorization").is_none_or(|given| *given != format!("Bearer {KEY}")) {
        return (StatusCode::UNAUTHORIZED, format!("not a key: {:?}", headers.get("authorization")))
            .into_response();
    }
    if message["method"] != "initialize"
        && headers.get("mcp-session-id").is_none_or(|given| *given != session)
    {
        return (StatusCode::BAD_REQUEST, "no such session").into_response();
    }
    if message["params"]["name"] == "forget" {
        return ([("content-type", "text/event-stream")], "id: 1\ndata:\n\n").into_response();
    }
    if message["method"] == "tools/call" {
        let answer = tokio::spawn(answer(message));
        let event = async { Ok::<_, Infallible>(format!("data: {}\n\n", answer.await.unwrap().unwrap())) };
        let body = Body::from_stream(futures_util::stream::once(event));
        return ([("content-type", "text/event-stream")], body).into_response();
    }
    let headers = [("content-type", "application/json"), ("mcp-session-id", &session)];
    match answer(message).await {
        Some(answer) => (headers, answer.to_string()).into_response(),
        None => StatusCode::ACCEPTED.into_response(),
    }
}

/// An attempt to resume a stream finds its session gone.
async fn resume(headers: HeaderMap) -> StatusCode {
    if headers.contains_key("last-event-id") { StatusCode::NOT_FOUND } else { StatusCode::METHOD_NOT_ALLOWED }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "other tests run it as their server"]
async fn serve() {
    match std::env::var(TRANSPORT).as_deref() {
        Ok("stdio") => {
            for line in stdin().lines() {
                let answer = answer(serde_json::from_str(&line.unwrap()).unwrap());
                // The test runner has left a line open.
                tokio::spawn(async { answer.await.map(|answer| writeln!(stdout(), "\n{answer}")) });
            }
        }
        // Its input is the socket to listen on, so that the next run has the same port.
        Ok("http") => {
            let socket = std::net::TcpListener::from(stdin().as_fd().try_clone_to_owned().unwrap());
            socket.set_nonblocking(true).unwrap();
            let routes = axum::Router::new()
                .route("/mcp", post(async || Redirect::temporary("/mcp/")).get(resume))
                .route("/mcp/", post(answer_http));
            axum::serve(tokio::net::TcpListener::from_std(socket).unwrap(), routes).await.unwrap();
        }
        _ => {}
    }
}
