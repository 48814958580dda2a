//! Claude Code and Codex themselves, against a model on loopback. `BROODLINE_TEST_CLAUDE` and
//! `BROODLINE_TEST_CODEX` give their paths.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode, Uri};
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::sync::watch;

use crate::support::project::{KEY, Project, Running};
use crate::support::{assert_contains, eventually, skip_optional};

const TASK: &str = "/cost is the first task";

#[derive(Clone, Copy)]
enum Turn {
    MockReply(&'static str),
    Run(&'static str),
    /// Creates the file `made`.
    Edit,
    Hang,
    Refuse,
}

/// A real program as the agent `coder`. Each reply to it counts 100 tokens in, of which 20 were cached, and 7 out.
struct Stage {
    project: Project,
    url: String,
    /// Each has the path, the headers and the body.
    requests: Arc<watch::Sender<Vec<String>>>,
    is_claude: bool,
}

impl Stage {
    /// One for each program that there is. The last turn is repeated.
    async fn each(turns: &'static [Turn]) -> Vec<Self> {
        let mut stages = Vec::new();
        for (variable, is_claude) in [("BROODLINE_TEST_CLAUDE", true), ("BROODLINE_TEST_CODEX", false)] {
            match std::env::var(variable) {
                Ok(program) => stages.push(Self::new(&program, is_claude, turns).await),
                Err(_) => skip_optional(&format!("{variable} is not set")),
            }
        }
        stages
    }

    async fn new(program: &str, is_claude: bool, turns: &'static [Turn]) -> Self {
        let requests = Arc::new(watch::Sender::new(Vec::new()));
        let log = Arc::clone(&requests);
        let answer = async move |uri: Uri, headers: HeaderMap, body: String| {
            let number = log.borrow().len();
            log.send_modify(|log| log.push(format!("{uri} {headers:?} {body}")));
            let events = match turns[number.min(turns.len() - 1)] {
                Turn::Hang => std::future::pending().await,
                Turn::Refuse => {
                    return Err((StatusCode::BAD_REQUEST, r#"{"error": {"message": "not today"}}"#));
                }
                turn if uri.path() == "/v1/messages" => message(turn, number),
                turn => response(turn, number),
            };
            let typed =
                |event: &Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap());
            Ok(([("content-type", "text/event-stream")], events.iter().map(typed).collect::<String>()))
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = axum::Router::new().fallback(axum::routing::post(answer));
        tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });

        let project = Project::empty();
        let keys = match is_claude {
            true => format!(
                "kind = 'claude-code'\narguments = '--allowedTools Bash'\n[agents.coder.outside.env]\n\
                 ANTHROPIC_API_KEY = '{KEY}'\nANTHROPIC_BASE_URL = '{url}'\nCLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC = '1'"
            ),
            false => {
                format!("kind = 'codex'\narguments = '--skip-git-repo-check'\nenv.CODEX_API_KEY = '{KEY}'")
            }
        };
        let agent = "[agents.coder]\nprompt = 'Mind the gap.'\n[agents.coder.outside]";
        project.write("broodline.toml", format!("{agent}\ncommand = ['{program}']\n{keys}"));
        let codex = format!(
            "model = 'gpt-5.5'\nmodel_provider = 'mock'\ncheck_for_update_on_startup = false\nanalytics.enabled = false\nfeatures.plugins = false\n\
             [model_providers.mock]\nname = 'mock'\nbase_url = '{url}/v1'\nenv_key = 'CODEX_API_KEY'"
        );
        project.write(".codex/config.toml", codex);
        Self { project, url, requests, is_claude }
    }

    fn start(&self, task: &str) -> Running {
        self.start_command(self.project.command(&["run", "--agent", "coder", "--session", "job", task]), &[])
    }

    /// A request for any other host, or for a cloud's metadata, ends at the mock too.
    fn start_command(&self, mut command: Command, variables: &[(&str, &str)]) -> Running {
        command.envs([("HTTPS_PROXY", &*self.url), ("HTTP_PROXY", &self.url), ("NO_PROXY", "127.0.0.1")]);
        command.envs([("AWS_EC2_METADATA_DISABLED", "true"), ("METADATA_SERVER_DETECTION", "none")]);
        Running::from(command.envs(variables.iter().copied()))
    }

    fn edit_config(&self, old: &str, new: &str) {
        self.project.write("broodline.toml", self.project.read("broodline.toml").replace(old, new));
    }

    async fn asked(&self, count: usize) {
        eventually("a request", self.requests.subscribe().wait_for(|log| log.len() >= count)).await.unwrap();
    }

    fn last(&self) -> String {
        self.requests.borrow().last().unwrap().clone()
    }
}

fn message(turn: Turn, number: usize) -> Vec<Value> {
    let (block, delta, reason) = match turn {
        Turn::Run(command) => (
            json!({"type": "tool_use", "id": format!("call_{number}"), "name": "Bash", "input": {}}),
            json!({"type": "input_json_delta", "partial_json": json!({"command": command}).to_string()}),
            "tool_use",
        ),
        Turn::Edit => (
            json!({"type": "tool_use", "id": format!("call_{number}"), "name": "Write", "input": {}}),
            json!({"type": "input_json_delta", "partial_json": r#"{"file_path": "made", "content": "x"}"#}),
            "tool_use",
        ),
        Turn::MockReply(text) => {
            (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": text}), "end_turn")
        }
        Turn::Hang | Turn::Refuse => unreachable!(),
    };
    let usage = json!({"input_tokens": 80, "cache_read_input_tokens": 20, "output_tokens": 1});
    let message = json!({
        "id": format!("msg_{number}"), "type": "message", "role": "assistant", "model": "claude-sonnet-4-5",
        "content": [], "usage": usage,
    });
    vec![
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 7}}),
        json!({"type": "message_stop"}),
    ]
}

fn response(turn: Turn, number: usize) -> Vec<Value> {
    let item = match turn {
        Turn::Run(command) => json!({
            "type": "function_call", "call_id": format!("call_{number}"), "name": "exec_command",
            "arguments": json!({"cmd": command}).to_string(),
        }),
        Turn::Edit => json!({
            "type": "custom_tool_call", "call_id": format!("call_{number}"), "name": "apply_patch",
            "input": "*** Begin Patch\n*** Add File: made\n+x\n*** End Patch",
        }),
        Turn::MockReply(text) => {
            json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]})
        }
        Turn::Hang | Turn::Refuse => unreachable!(),
    };
    let usage = json!({"input_tokens": 100, "input_tokens_details": {"cached_tokens": 20}, "output_tokens": 7, "total_tokens": 107});
    vec![
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": format!("resp_{number}"), "usage": usage}}),
    ]
}

/// The pause lets each program save its session, of which neither gives a sign.
const WORK: Turn = Turn::Run("sleep 1; expr 6000 + 543");

#[tokio::test]
async fn the_real_programs_answer_take_a_follow_up_and_are_charged_once_for_each_call() {
    for stage in Stage::each(&[WORK, Turn::MockReply("one"), Turn::MockReply("two")]).await {
        assert_eq!(stage.start(TASK).finish().await.succeeded(), "one");
        let first = stage.project.rows().await[0]["cost"].as_f64();
        assert_eq!(stage.start("a second task").finish().await.succeeded(), "two");
        assert_contains(stage.last(), &["Mind the gap.", TASK, "6543", "a second task"]);
        let row = &stage.project.rows().await[0];
        let counts =
            [&row["usage"]["input_tokens"], &row["usage"]["output_tokens"], &row["cache"]["read_tokens"]];
        assert_eq!(counts, [300, 21, 60]);
        if stage.is_claude {
            assert!((row["cost"].as_f64().unwrap() / first.unwrap() - 1.5).abs() < 1e-3, "{row}");
        }
    }
}

#[tokio::test]
async fn the_real_programs_keep_their_work_through_a_steer_and_through_sigkill() {
    for stage in Stage::each(&[WORK, Turn::Hang, WORK, Turn::Hang, Turn::MockReply("done")]).await {
        let run = stage.start(TASK);
        stage.asked(2).await;
        stage.project.run(&["steer", "job", "new course"]).await.succeeded();
        stage.asked(4).await;
        run.kill_9().await;
        assert_eq!(stage.project.run(&["resume"]).await.succeeded(), "done");
        assert_contains(stage.last(), &[TASK, "call_0", "new course", "call_2"]);
        assert_eq!(stage.project.rows().await[0]["total"]["usage"]["input_tokens"], 300);
    }
}

#[tokio::test]
async fn the_real_programs_still_hear_their_task_after_sigkill_before_their_first_reply() {
    for stage in Stage::each(&[Turn::Hang, Turn::MockReply("done")]).await {
        let run = stage.start(TASK);
        stage.asked(1).await;
        run.kill_9().await;
        assert_eq!(stage.project.run(&["resume"]).await.succeeded(), "done");
        assert_contains(stage.last(), &["Mind the gap.", TASK]);
    }
}

#[tokio::test]
async fn the_real_programs_start_afresh_when_their_sessions_are_gone() {
    for stage in Stage::each(&[Turn::MockReply("an early answer"), Turn::MockReply("two")]).await {
        stage.start(TASK).finish().await.succeeded();
        let sessions = if stage.is_claude { ".claude/projects" } else { ".codex/sessions" };
        std::fs::remove_dir_all(stage.project.path(sessions)).unwrap();
        assert_eq!(stage.start("a second task").finish().await.succeeded(), "two");
        assert_contains(stage.last(), &[TASK, "an early answer", "a second task"]);
        assert_eq!(stage.project.rows().await[0]["total"]["usage"]["input_tokens"], 200);
    }
}

#[tokio::test]
async fn the_real_programs_pass_on_why_their_model_refused() {
    for stage in Stage::each(&[Turn::Refuse]).await {
        stage.start(TASK).finish().await.failed(1, &["failed: ", "not today"]);
    }
}

#[tokio::test]
async fn the_real_programs_fail_until_their_edits_are_permitted() {
    const TURNS: &[Turn] =
        &[Turn::Run("ls"), Turn::Edit, Turn::MockReply("one"), Turn::Edit, Turn::MockReply("two")];
    for stage in Stage::each(TURNS).await {
        stage.edit_config("--allowedTools Bash", "--permission-mode default");
        let refused = stage.project.command(&["run", "--agent", "coder", TASK]);
        stage.start_command(refused, &[]).finish().await.failed(1, &["none of its edits", "Its answer: one"]);
        assert!(!stage.project.path("made").exists());
        stage.edit_config("mode default", "mode acceptEdits");
        stage.edit_config("--skip-git-repo-check", "--skip-git-repo-check --sandbox workspace-write");
        assert_eq!(stage.start(TASK).finish().await.succeeded(), "two");
        assert!(stage.project.path("made").exists());
    }
}

#[tokio::test]
async fn the_real_programs_use_the_cloud_that_the_user_chose() {
    for stage in Stage::each(&[Turn::Refuse]).await {
        let url = stage.url.as_str();
        let aws = [
            ("AWS_REGION", "us-east-1"),
            ("AWS_BEARER_TOKEN_BEDROCK", "bedrock-token"),
            ("AWS_ENDPOINT_URL", url),
        ];
        let expect = async |variables: &[(&str, &str)], parts: &[&str]| {
            stage.requests.send_replace(Vec::new());
            let command = stage.project.command(&["run", "--agent", "coder", TASK]);
            stage.start_command(command, variables).finish().await.failed(1, &["not today"]);
            assert_contains(stage.last(), parts);
        };
        if !stage.is_claude {
            let bedrock = format!("\n[model_providers.amazon-bedrock]\nbase_url = '{url}/bedrock'");
            let config = stage
                .project
                .read(".codex/config.toml")
                .replace("provider = 'mock'", "provider = 'amazon-bedrock'");
            stage.project.write(".codex/config.toml", config + &bedrock);
            expect(&aws, &["/bedrock/responses", "Bearer bedrock-token"]).await;
            continue;
        }
        let bedrock = [
            ("CLAUDE_CODE_USE_BEDROCK", "1"),
            ("ANTHROPIC_BEDROCK_BASE_URL", url),
            ("ANTHROPIC_MODEL", "pinned"),
        ];
        expect(&[&bedrock[..], &aws].concat(), &["/model/pinned/invoke", "Bearer bedrock-token"]).await;
        let vertex = [
            ("CLAUDE_CODE_USE_VERTEX", "1"),
            ("CLAUDE_CODE_SKIP_VERTEX_AUTH", "1"),
            ("ANTHROPIC_VERTEX_BASE_URL", url),
            ("ANTHROPIC_VERTEX_PROJECT_ID", "mine"),
            ("CLOUD_ML_REGION", "us-east5"),
        ];
        expect(&vertex, &["/projects/mine/locations/us-east5/"]).await;
        let foundry = [
            ("CLAUDE_CODE_USE_FOUNDRY", "1"),
            ("ANTHROPIC_FOUNDRY_BASE_URL", url),
            ("ANTHROPIC_FOUNDRY_API_KEY", "foundry-key"),
        ];
        expect(&foundry, &["foundry-key"]).await;
    }
}
